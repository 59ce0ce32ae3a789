package member

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/api"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// previous is the agent as it last worked. It stays in the agent's Secret until
// a change has proven itself, so that a later run can still take that change back.
type previous struct {
	credentials join.Credentials
	template    corev1.PodTemplateSpec
}

// The keys of the agent's Secret that hold a previous.
const (
	previousKubeconfig = "previous-kubeconfig"
	previousTemplate   = "previous-template"
)

// previousIn returns nil unless the Secret holds a state that could still work.
func previousIn(secret *corev1.Secret) *previous {
	credentials, err := join.ParseKubeconfig(secret.Data[previousKubeconfig])
	p := &previous{credentials: credentials}
	if err != nil || time.Now().After(credentials.Expires) || json.Unmarshal(secret.Data[previousTemplate], &p.template) != nil {
		return nil
	}
	return p
}

func withoutPrevious(data map[string][]byte) map[string][]byte {
	data = maps.Clone(data)
	delete(data, previousKubeconfig)
	delete(data, previousTemplate)
	return data
}

// store writes a's credentials and previous state to its Secret, where they differ from those of live.
func (a Agent) store(ctx context.Context, step *workflow.Step, live Agent) error {
	if live.Deployment == nil {
		if _, err := step.Run(ctx, []workflow.Task{a.Options.namespaceTask()}); err != nil {
			return err
		}
	}
	secret := agentSecret(a.Options.Namespace)
	if sameKubeconfig(a.Credentials, live.Credentials) && a.previous == live.previous && a.Credentials.Certificate != nil {
		step.Record(workflow.Entry{Ref: api.Ref(secret), Action: workflow.Unchanged})
		return nil
	}
	if step.DryRun {
		action := workflow.Updated
		if live.SecretName == "" {
			action = workflow.Created
		}
		step.Record(workflow.Entry{Ref: api.Ref(secret), Action: action})
		return nil
	}

	kubeconfig, err := a.Credentials.Kubeconfig()
	if err != nil {
		return err
	}
	secret.Data = map[string][]byte{karmada.AgentSecret: kubeconfig}
	if a.previous != nil {
		// Those credentials were parsed from a kubeconfig, and an API type always encodes.
		secret.Data[previousKubeconfig], _ = a.previous.credentials.Kubeconfig()
		secret.Data[previousTemplate], _ = json.Marshal(a.previous.template)
	}
	_, err = step.Run(ctx, []workflow.Task{workflow.ObjectWithRule("agent-kubeconfig", secret, func(stored, next *corev1.Secret) ([]string, error) {
		if stored == nil {
			return nil, nil
		}
		// Two runs that give one cluster two names must not both succeed.
		now, _ := join.ParseKubeconfig(stored.Data[karmada.AgentSecret])
		if now.User != live.Credentials.User && now.User != a.Credentials.User {
			return nil, fmt.Errorf("%w: the certificate of %s has been stored meanwhile", ErrOtherAgent, now.User)
		}
		if a.previous == nil {
			next.Data = withoutPrevious(next.Data)
		}
		return nil, nil
	})})
	return err
}

const dropPreviousKeys = `"` + previousKubeconfig + `": null, "` + previousTemplate + `": null`

// dropPrevious is for an agent whose present state is now the one to keep.
func (a Agent) dropPrevious(ctx context.Context, step *workflow.Step) error {
	if a.previous == nil {
		return nil
	}
	namespace := a.Options.Namespace
	return patch(ctx, step, step.Client.CoreV1().Secrets(namespace), agentSecret(namespace), "the previous state is dropped", `{"data": {`+dropPreviousKeys+`}}`)
}

// revert puts back the Cluster, the Secret and the pod template. The Cluster goes first, since the cluster proxy depends on it.
func (a Agent) revert(ctx context.Context, step, controlPlane *workflow.Step) error {
	old := Agent{Options: Options{Namespace: a.Options.Namespace}, ID: a.ID, Credentials: a.previous.credentials, previous: a.previous}
	old.setDeployment(&appsv1.Deployment{Spec: appsv1.DeploymentSpec{Template: a.previous.template}})
	cluster, clusterErr := clusters.Get(ctx, controlPlane.Client, a.Options.ClusterName)
	if cluster != nil && cluster.Spec.ID == a.ID {
		clusterErr = old.registration().Write(ctx, controlPlane, cluster, "put back")
	}
	if err := old.store(ctx, step, a); err != nil {
		return errors.Join(clusterErr, err)
	}
	template := workflow.ObjectWithRule(DeploymentTask, agentDeployment(a.Options.Namespace), func(live, next *appsv1.Deployment) ([]string, error) {
		if live == nil {
			return nil, errors.New("it was deleted")
		}
		live.DeepCopyInto(next)
		a.previous.template.DeepCopyInto(&next.Spec.Template)
		return nil, nil
	})
	if _, err := step.Run(ctx, []workflow.Task{template}); err != nil || clusterErr != nil {
		return errors.Join(clusterErr, err)
	}
	return a.dropPrevious(ctx, step)
}
