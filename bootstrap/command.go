package bootstrap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/dnslabel"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/shell"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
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
}

// ErrNoGenerator means that `karmadactl register` cannot work, by choice.
var ErrNoGenerator = errors.New("the generator's mode is none, so `karmadactl register` cannot work; use `karmada-bootstrap invite NAME`")

// Register returns the `karmadactl register` command line, quoted for a POSIX shell.
func (c Command) Register() (string, error) {
	if c.Generator == rbac.None {
		return "", ErrNoGenerator
	}
	if strings.ContainsFunc(c.AgentImage, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }) {
		return "", fmt.Errorf("agent image %q: it holds a space or a control character", c.AgentImage)
	}
	var more []string
	if c.AgentImage != "" {
		more = []string{"--karmada-agent-image", c.AgentImage}
	}
	return c.line("karmadactl", "register", more)
}

// Join returns the `karmada-bootstrap join` command line, which writes the
// agent's kubeconfig to karmada-agent.kubeconfig.
func (c Command) Join() (string, error) {
	if err := rbac.ValidateClusterName(c.ClusterName); err != nil {
		return "", err
	}
	return c.line("karmada-bootstrap", "join", []string{"--output-file", "karmada-agent.kubeconfig"})
}

func (c Command) line(program, verb string, more []string) (string, error) {
	address, addressErr := c.Info.HostPort()
	pins, pinsErr := c.Info.Pins()
	problems := []error{addressErr, pinsErr}
	if c.Token.IsZero() {
		problems = append(problems, errors.New("token: missing"))
	}
	words := []string{program, verb, address, "--token", c.Token.Reveal(), "--discovery-token-ca-cert-hash", strings.Join(pins, ",")}
	if c.ClusterName != "" {
		problems = append(problems, rbac.ValidateClusterName(c.ClusterName))
		words = append(words, "--cluster-name", c.ClusterName)
	}
	if c.ClusterNamespace != "" && c.ClusterNamespace != rbac.DefaultClusterNamespace {
		problems = append(problems, dnslabel.Check("cluster namespace", c.ClusterNamespace))
		words = append(words, "--cluster-namespace", c.ClusterNamespace)
	}
	if err := errors.Join(problems...); err != nil {
		return "", err
	}
	return shell.Join(append(words, more...)...), nil
}

// CommandFor returns the token's command, from what the control plane has
// published and recorded. That can differ from a Config, as with KeepEndpoint.
func CommandFor(ctx context.Context, client kubernetes.Interface, token tokens.Token) (Command, error) {
	info, err := clusterinfo.Read(ctx, client)
	if apierrors.IsNotFound(err) {
		return Command{}, fmt.Errorf("%w; run `karmada-bootstrap init` first", err)
	}
	if err != nil {
		return Command{}, err
	}
	recorded, err := rbac.RecordedGenerator(ctx, client)
	if err != nil {
		return Command{}, err
	}
	return Command{Info: info, Token: token, ClusterNamespace: recorded.ClusterNamespace, Generator: recorded.Mode}, nil
}

// Current returns the command for cfg's standing token, which [Ensure] keeps,
// and the time at which to call Ensure again so that the token is replaced.
func Current(ctx context.Context, client kubernetes.Interface, cfg Config) (command Command, comeBack time.Time, err error) {
	if cfg.Standing == nil {
		return Command{}, time.Time{}, errors.New("the Config has no Standing token")
	}
	token, comeBack, err := cfg.Standing.Current(ctx, client)
	if err != nil {
		return Command{}, time.Time{}, err
	}
	if command, err = CommandFor(ctx, client, token); err != nil {
		return Command{}, time.Time{}, err
	}
	command.ClusterNamespace = cmp.Or(cfg.ClusterNamespace, command.ClusterNamespace)
	return command, comeBack, nil
}

// WaitReady returns the tasks that wait, each for at most timeout, until the
// token's register command would work: the permissions are in force, the server
// accepts the token, and cluster-info's signature verifies. They need a running
// kube-controller-manager, and do nothing in a dry run.
func WaitReady(token tokens.Token, timeout time.Duration) []workflow.Task {
	// What the confined generator may do is what register needs of any generator.
	_, generator := rbac.ConfinedStages("")
	return []workflow.Task{
		rbac.WaitInForce(timeout, append(commonRBAC(), generator)...),
		tokens.WaitAccepted(token, timeout),
		clusterinfo.WaitForSignature(token, timeout),
	}
}
