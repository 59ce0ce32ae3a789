package member

import (
	"cmp"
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

	Saved    time.Time              `json:"saved"`
	Template corev1.PodTemplateSpec `json:"template"`
	// These are the Cluster's. An agent that has no flag for them would leave the new values.
	Provider string   `json:"provider,omitempty"`
	Region   string   `json:"region,omitempty"`
	Zones    []string `json:"zones,omitempty"`
}

// The keys of the agent's Secret that hold a previous.
const (
	previousKubeconfig = "previous-kubeconfig"
	previousState      = "previous-state"
)

// previousIn returns nil if the Secret holds none. One that is damaged is never usable.
func previousIn(secret *corev1.Secret) *previous {
	if secret.Data[previousState] == nil {
		return nil
	}
	p := &previous{}
	if json.Unmarshal(secret.Data[previousState], p) == nil {
		p.credentials, _ = join.ParseKubeconfig(secret.Data[previousKubeconfig])
	}
	return p
}

// usable reports whether going back to p is likely to help. After a day, its address or CA may be gone.
func (p *previous) usable(user string) bool {
	return p != nil && p.credentials.User == user && time.Now().Before(p.credentials.Expires) && time.Since(p.Saved) < 24*time.Hour
}

func withoutPrevious(data map[string][]byte) map[string][]byte {
	data = maps.Clone(data)
	delete(data, previousKubeconfig)
	delete(data, previousState)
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
		secret.Data[previousState], _ = json.Marshal(a.previous)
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

const dropPreviousKeys = `"` + previousKubeconfig + `": null, "` + previousState + `": null`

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
	old.setDeployment(&appsv1.Deployment{Spec: appsv1.DeploymentSpec{Template: a.previous.Template}})
	cluster, clusterErr := clusters.Get(ctx, controlPlane.Client, a.Options.ClusterName)
	if cluster != nil && cluster.Spec.ID == a.ID {
		r := old.registration()
		r.Provider, r.Region, r.Exact = cmp.Or(r.Provider, a.previous.Provider), cmp.Or(r.Region, a.previous.Region), true
		if r.Zones == nil {
			r.Zones = a.previous.Zones
		}
		clusterErr = r.Write(ctx, controlPlane, cluster, "put back")
	}
	if err := old.store(ctx, step, a); err != nil {
		return errors.Join(clusterErr, err)
	}
	template := workflow.ObjectWithRule(DeploymentTask, agentDeployment(a.Options.Namespace), func(live, next *appsv1.Deployment) ([]string, error) {
		if live == nil {
			return nil, errors.New("it was deleted")
		}
		live.DeepCopyInto(next)
		a.previous.Template.DeepCopyInto(&next.Spec.Template)
		return nil, nil
	})
	if _, err := step.Run(ctx, []workflow.Task{template}); err != nil || clusterErr != nil {
		return errors.Join(clusterErr, err)
	}
	return a.dropPrevious(ctx, step)
}
