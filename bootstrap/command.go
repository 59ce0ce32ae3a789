package bootstrap

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/dnslabel"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/shell"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
)

// Command is what a member runs to join. Printing the struct does not show the
// token's secret; [Command.Register] and [Command.Join] do.
type Command struct {
	Info  clusterinfo.Info
	Token tokens.Token
	// ClusterName is optional for Register.
	ClusterName string
	// ClusterNamespace is optional.
	ClusterNamespace string
	// AgentImage is optional, for a private registry.
	AgentImage string
	// Generator is the control plane's mode, if known. Under rbac.None, Register fails.
	Generator rbac.Mode
	// TokenApprover is the control plane's choice, if it has made one.
	TokenApprover rbac.TokenApprover
	// NoDiscovery is for a control plane on which a member cannot read cluster-info.
	// Join then holds the CA itself in place of its pins, and Register fails.
	NoDiscovery bool
	// RegisterProgram starts the line of Register in place of "karmadactl". It may be
	// several words, as in "kubectl karmada".
	RegisterProgram string
	// JoinArgs, if set, end the line of Join.
	JoinArgs []string
}

// ErrNoGenerator means that the mode is rbac.None, under which only invitations admit members.
var ErrNoGenerator = choices.ErrInvitationsOnly

// ErrNoDiscovery means that `karmadactl register` cannot read cluster-info, by choice.
var ErrNoDiscovery = errors.New("anonymous users may not read cluster-info, so `karmadactl register` cannot work")

// Register returns the `karmadactl register` command line, quoted for a POSIX shell.
// It turns on the renewal of the agent's certificate, which karmadactl leaves off.
func (c Command) Register() (string, error) {
	if err := whyNoRegister(c.Generator, c.NoDiscovery); err != nil {
		return "", err
	}
	more := []string{"--enable-cert-rotation"}
	if c.AgentImage != "" {
		more = append(more, "--karmada-agent-image", c.AgentImage)
	}
	return c.line(cmp.Or(strings.TrimSpace(c.RegisterProgram), "karmadactl"), "register", more)
}

// whyNoRegister returns nil if `karmadactl register` can work under these choices.
func whyNoRegister(mode rbac.Mode, noAnonymousRead bool) error {
	switch {
	case mode == rbac.None:
		return ErrNoGenerator
	case noAnonymousRead:
		return ErrNoDiscovery
	}
	return nil
}

// Join returns the `karmada-bootstrap join` command line. Unless JoinArgs or its user
// names an output, it writes the agent's kubeconfig to karmada-agent.kubeconfig.
func (c Command) Join() (string, error) {
	if err := rbac.ValidateClusterName(c.ClusterName); err != nil {
		return "", err
	}
	return c.line("karmada-bootstrap", "join", c.JoinArgs)
}

// checkOptional checks the fields that may be empty.
func (c Command) checkOptional() error {
	problems := []error{dnslabel.CheckOptional("cluster namespace", c.ClusterNamespace)}
	if c.ClusterName != "" {
		problems = append(problems, rbac.ValidateClusterName(c.ClusterName))
	}
	if strings.ContainsFunc(c.AgentImage, unicode.IsSpace) || !redact.IsPrintable(c.AgentImage) {
		problems = append(problems, fmt.Errorf("agent image %q: it holds a space or a control character", c.AgentImage))
	}
	return errors.Join(problems...)
}

func (c Command) line(program, verb string, more []string) (string, error) {
	address, addressErr := c.Info.HostPort()
	pins, pinsErr := c.Info.Pins()
	problems := []error{addressErr, pinsErr, c.checkOptional()}
	if c.Token.IsZero() {
		problems = append(problems, errors.New("token: missing"))
	}
	words := append(strings.Fields(program), verb, address, "--token", c.Token.Reveal())
	if c.NoDiscovery {
		// HostPort and Pins have reported whatever Normalize could.
		info, _ := c.Info.Normalize()
		words = append(words, "--ca-data", base64.StdEncoding.EncodeToString(info.CA))
	} else {
		words = append(words, "--discovery-token-ca-cert-hash", strings.Join(pins, ","))
	}
	if c.ClusterName != "" {
		words = append(words, "--cluster-name", c.ClusterName)
	}
	if c.ClusterNamespace != "" && c.ClusterNamespace != rbac.DefaultClusterNamespace {
		words = append(words, "--cluster-namespace", c.ClusterNamespace)
	}
	line := shell.Join(append(words, more...)...)
	// Quotes mean nothing to a terminal, so the line that people read would not be the one that they run.
	if !redact.IsPrintable(line) {
		problems = append(problems, errors.New("the command would hold a character that cannot be printed"))
	}
	if err := errors.Join(problems...); err != nil {
		return "", err
	}
	return line, nil
}

// ErrNotPublished means that the control plane has no cluster-info, so the recipe has yet to run there.
var ErrNotPublished = errors.New("the control plane is not prepared for members")

// ErrUnusableToken means that no command with this token could work.
var ErrUnusableToken = errors.New("a member cannot join with token")

// CommandFor returns the token's command, from what the control plane has published
// and recorded. That can differ from a Config. A chosen endpoint comes before the
// published one, which an upgrade of Karmada's chart resets.
//
// It fails with [ErrUnusableToken] unless the token is stored and live, with a group and the usages
// that joining needs. The zero Token gives a Command into which to put a token that is yet to be made.
func CommandFor(ctx context.Context, client kubernetes.Interface, token tokens.Token) (Command, error) {
	command, err := readCommand(ctx, client, token)
	if err != nil || token.IsZero() {
		return command, err
	}
	secret, err := findToken(ctx, client, token)
	if err != nil {
		return Command{}, err
	}
	if err := command.checkToken(secret); err != nil {
		return Command{}, fmt.Errorf("%w %s: %w", ErrUnusableToken, token.ID(), err)
	}
	return command, nil
}

// findToken returns nil if no token of that id is stored.
func findToken(ctx context.Context, client kubernetes.Interface, token tokens.Token) (*corev1.Secret, error) {
	return api.Find[*corev1.Secret](ctx, client, metav1.NamespaceSystem, bootstraputil.BootstrapTokenSecretName(token.ID()))
}

func (c Command) checkToken(secret *corev1.Secret) error {
	if secret == nil {
		return errors.New("it is not stored")
	}
	stored := tokens.FromSecret(secret)
	switch {
	case stored.Problem != "":
		return errors.New(stored.Problem)
	case stored.Token != c.Token:
		return errors.New("the stored token of that id has another secret")
	case stored.Expired(time.Now()):
		return errors.New("it has expired")
	case !slices.Contains(stored.Usages, "authentication"):
		return errors.New("it lacks the usage authentication")
	case !slices.Contains(stored.Usages, "signing") && !c.NoDiscovery:
		return errors.New("it lacks the usage signing")
	case slices.Contains(stored.Groups, tokens.InvitedGroup):
	case !slices.Contains(stored.Groups, tokens.Group):
		return errors.New("it is not in the group " + tokens.Group)
	case c.Generator == rbac.None:
		return ErrNoGenerator
	}
	return nil
}

// readCommand is CommandFor without a look at the token.
func readCommand(ctx context.Context, client kubernetes.Interface, token tokens.Token) (Command, error) {
	configMap, err := clusterinfo.Get(ctx, client)
	if apierrors.IsNotFound(err) {
		return Command{}, fmt.Errorf("%w: %w", ErrNotPublished, err)
	}
	if err != nil {
		return Command{}, err
	}
	info, err := clusterinfo.FromConfigMap(configMap)
	if err != nil {
		return Command{}, err
	}
	chosen, err := readChoices(ctx, client, configMap)
	if err != nil {
		return Command{}, err
	}
	info.Server = cmp.Or(chosen.Endpoint, info.Server)
	// Pins must match what is published. A member that discovers nothing can have the chosen CA.
	if chosen.NoAnonymousRead && len(chosen.CA) > 0 {
		info.CA = chosen.CA
	}
	command := Command{Info: info, Token: token, ClusterNamespace: chosen.ClusterNamespace, Generator: chosen.Generator, TokenApprover: chosen.TokenApprover, NoDiscovery: chosen.NoAnonymousRead}
	if command.Generator != rbac.Wildcard {
		command.ClusterNamespace = cmp.Or(command.ClusterNamespace, rbac.DefaultClusterNamespace)
	}
	return command, nil
}
