package controller

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/doctor"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const (
	commandSuffix = "-register-command"
	commandKey    = "command"
	// readyTimeout bounds each of the three waits for a new token, within passTimeout.
	readyTimeout = 30 * time.Second
)

// commandSecret is where a Karmada resource's register command goes on the host cluster.
type commandSecret struct {
	host            clients
	namespace, name string
	owner           metav1.OwnerReference
	standing        tokens.Standing
	wanted          bool
}

func newCommandSecret(host clients, k *karmadaResource, wanted bool) *commandSecret {
	isController, sum := true, sha256.Sum256([]byte(k.Namespace+"/"+k.Name))
	return &commandSecret{
		host: host, namespace: k.Namespace, name: k.Name + commandSuffix, wanted: wanted,
		owner: metav1.OwnerReference{APIVersion: karmadaKind.GroupVersion().String(), Kind: karmadaKind.Kind, Name: k.Name, UID: k.UID, Controller: &isController},
		// Two resources that lead to one server must not delete each other's token.
		standing: tokens.Standing{Name: fmt.Sprintf("controller-%x", sum[:4])},
	}
}

// keepCommand keeps a standing token and its command while they are wanted and
// would work, and otherwise neither: a plain token bypasses invitations.
func (k *keeper) keepCommand(ctx context.Context) error {
	if k.command == nil {
		return nil
	}
	if !k.command.wanted {
		return k.dropCommand(ctx)
	}
	recorded, err := bootstrap.ReadChoices(ctx, k.Interface)
	if k.Recipe.Generator == rbac.None || err == nil && recorded.Generator == rbac.None {
		return k.refuseCommand(ctx, bootstrap.ErrNoGenerator)
	}
	if err != nil {
		return err
	}
	stored, foreign, err := k.command.read(ctx)
	// No first token is made without its RBAC, and each pass of the recipe brings us back.
	// A command that is handed out already must not expire over an object that cannot be repaired.
	if err != nil || k.ready() != nil && stored == nil {
		return err
	}
	command, err := bootstrap.CommandFor(ctx, k.Interface, tokens.Token{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return err
	}
	if command.NoDiscovery {
		return k.refuseCommand(ctx, bootstrap.ErrNoDiscovery)
	}
	if foreign {
		return errors.Join(fmt.Errorf("the Secret %s/%s is not this Karmada's: delete it, or remove the annotation %s", k.command.namespace, k.command.name, RegisterCommandAnnotation), k.dropCommand(ctx))
	}

	report, err := workflow.Run(ctx, k.Interface, []workflow.Task{k.command.standing.Task().WithLabels(k.Recipe.Labels)})
	if k.logged(ctx, report); err != nil {
		return err
	}
	var renewAt time.Time
	if command.Token, renewAt, err = k.command.standing.Current(ctx, k.Interface); err != nil {
		return err
	}
	k.queue.AddAfter(commandJob, time.Until(renewAt))
	line, err := command.Register()
	if err != nil || stored != nil && string(stored.Data[commandKey]) == line {
		return err
	}
	return k.publish(ctx, command, line)
}

// publish stores a command only once the control plane would take its token. The one before is good meanwhile.
func (k *keeper) publish(ctx context.Context, command bootstrap.Command, line string) error {
	if _, err := workflow.Run(ctx, k.Interface, bootstrap.WaitReady(command.Token, readyTimeout)); err != nil {
		return err
	}
	// Members may have a way to the endpoint that this pod lacks, so a fault on the route is a warning.
	for _, warning := range doctor.TryCommand(ctx, command) {
		k.warn(ctx, reasonWarning, "register command: "+warning)
	}
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: k.command.namespace, Name: k.command.name, OwnerReferences: []metav1.OwnerReference{k.command.owner}},
		Data:       map[string][]byte{commandKey: []byte(line)},
	}
	_, err := workflow.Run(ctx, k.command.host.Interface, []workflow.Task{workflow.Objects("register-command", secret).WithLabels(k.Recipe.Labels)})
	if err == nil {
		k.inform(ctx, reasonCommand, fmt.Sprintf("Secret %s has the register command of token %s", secret.Name, command.Token.ID()))
	}
	return err
}

func (k *keeper) refuseCommand(ctx context.Context, why error) error {
	err := k.dropCommand(ctx)
	if err == nil {
		k.warn(ctx, reasonNoCommand, "keeping no register command and no standing token: "+why.Error())
	}
	return err
}

// dropCommand takes the token first, since that is what lets a member in.
func (k *keeper) dropCommand(ctx context.Context) error {
	report, err := workflow.Remove(ctx, k.Interface, []workflow.Task{k.command.standing.Task()})
	if k.logged(ctx, report); err != nil {
		return err
	}
	stored, foreign, err := k.command.read(ctx)
	if stored == nil || foreign {
		return err
	}
	return workflow.Do(ctx, "delete", k.command.ref(), func() error {
		err := k.command.host.CoreV1().Secrets(stored.Namespace).Delete(ctx, stored.Name, *metav1.NewPreconditionDeleteOptions(string(stored.UID)))
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
}

func (c *commandSecret) ref() workflow.Ref {
	return workflow.Ref{Resource: "secrets", Kind: "Secret", Namespace: c.namespace, Name: c.name}
}

// read returns nil if there is no such Secret. One that we did not make for this very resource is foreign.
func (c *commandSecret) read(ctx context.Context) (secret *corev1.Secret, foreign bool, err error) {
	err = workflow.Do(ctx, "get", c.ref(), func() (err error) {
		secret, err = c.host.CoreV1().Secrets(c.namespace).Get(ctx, c.name, metav1.GetOptions{})
		return err
	})
	if apierrors.IsNotFound(err) {
		return nil, false, nil
	}
	if err != nil {
		return nil, false, err
	}
	owner := metav1.GetControllerOf(secret)
	return secret, owner == nil || owner.UID != c.owner.UID, nil
}
