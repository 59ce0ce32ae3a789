package controller

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"k8s.io/klog/v2"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/doctor"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const (
	commandSuffix = "-register-command"
	// readyTimeout bounds each of the three waits for a new token, within passTimeout.
	readyTimeout = 30 * time.Second
)

// commandSecret is where a Karmada resource's register command goes on the host cluster.
type commandSecret struct {
	ownedSecret
	standing tokens.Standing
	wanted   bool
}

func newCommandSecret(host clients, k *karmadaResource, wanted bool) *commandSecret {
	sum := sha256.Sum256([]byte(k.Namespace + "/" + k.Name))
	// Two resources that lead to one server must not delete each other's token.
	return &commandSecret{newOwnedSecret(host, k.reference(), commandSuffix), tokens.Standing{Name: fmt.Sprintf("controller-%x", sum[:4])}, wanted}
}

// keepCommand keeps a standing token and its command while they are wanted and
// would work, and otherwise neither: a plain token bypasses invitations.
func (k *keeper) keepCommand(ctx context.Context) error {
	switch {
	case k.command == nil:
		return nil
	case !k.command.wanted:
		return k.dropCommand(ctx)
	case k.Recipe.Generator == rbac.None:
		// This holds even if the recipe could not record the mode.
		return k.refuseCommand(ctx, bootstrap.ErrNoGenerator)
	}
	stored, foreign, err := k.command.read(ctx)
	if foreign {
		return errors.Join(fmt.Errorf("the Secret %s is not this Karmada's: delete it, or remove the annotation %s", klog.KObj(stored), RegisterCommandAnnotation), k.dropCommand(ctx))
	}
	// No first token is made without its RBAC, and each pass of the recipe brings us back.
	// A command that is handed out already must not expire over an object that cannot be repaired.
	if err != nil || k.ready() != nil && stored == nil {
		return err
	}

	// The recipe has a job of its own, so that no repair waits for a new token's signature.
	var recipe []string
	for _, task := range bootstrap.Tasks(k.Recipe) {
		recipe = append(recipe, task.Name())
	}
	cfg := k.Recipe
	cfg.Standing = &k.command.standing
	result, err := bootstrap.Reconcile(ctx, k.Interface, cfg, workflow.Skip(recipe...))
	k.logged(ctx, result.Report)
	switch {
	case errors.Is(err, bootstrap.ErrNotPublished):
		return nil // The repair of cluster-info brings us back.
	case err != nil:
		return err
	case result.NoCommand != nil:
		return k.refuseCommand(ctx, result.NoCommand)
	}
	k.queue.AddAfter(commandJob, time.Until(result.RenewAt))
	line, err := result.Command.Register()
	if err != nil || stored != nil && string(stored.Data[commandKey]) == line {
		return err
	}
	return k.storeCommand(ctx, *result.Command, line)
}

// storeCommand first waits until the control plane would take the token. The command before is good meanwhile.
func (k *keeper) storeCommand(ctx context.Context, command bootstrap.Command, line string) error {
	if _, err := workflow.Run(ctx, k.Interface, bootstrap.WaitReady(command.Token, readyTimeout)); err != nil {
		return err
	}
	// Members may have a way to the endpoint that this pod lacks, so a fault on the route is a warning.
	for _, warning := range doctor.TryCommand(ctx, command) {
		k.warn(ctx, reasonWarning, "register command: "+warning)
	}
	err := k.command.store(ctx, line, k.Recipe.ObjectLabels())
	if err == nil {
		k.inform(ctx, reasonCommand, fmt.Sprintf("Secret %s has the register command of token %s", k.command.Name, command.Token.ID()))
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
	// The token's name shows that it is this resource's, even if the controller had another owner when it made it.
	report, err := workflow.Remove(ctx, k.Interface, []workflow.Task{k.command.standing.Task()}, workflow.All())
	k.logged(ctx, report)
	if err != nil {
		return err
	}
	return k.command.drop(ctx)
}
