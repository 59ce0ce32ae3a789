package clusters

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Registration is what an agent writes into its Cluster's spec when it starts. An agent that
// may not update its Cluster exits on any difference, so an admin writes this for it.
type Registration struct {
	agentcsr.Cluster
	// The agent sets the reference to each Secret that it reports, and clears none.
	SecretRef             *corev1.SecretReference `json:"secretRef,omitempty"`
	ImpersonatorSecretRef *corev1.SecretReference `json:"impersonatorSecretRef,omitempty"`
	// Exact clears the provider, the region and the zones where they are empty here, which the agent never does.
	Exact bool `json:"-"`
}

// SecretNames are those of the two Secrets that an agent stores. The Cluster's
// own references are not followed, since its agent can rewrite them.
func SecretNames(cluster string) [2]string {
	return [2]string{cluster, cluster + karmada.ImpersonatorSuffix}
}

// Changes describes what the agent would change in the Cluster.
func (r Registration) Changes(cluster *Cluster) []string {
	var changes []string
	compare := func(field, old, next string) {
		if old != next {
			changes = append(changes, fmt.Sprintf("%s from %q to %q", field, old, next))
		}
	}
	compareRef := func(field string, old, next *corev1.SecretReference) {
		switch {
		case next == nil:
		case old == nil:
			changes = append(changes, "the Secrets that it reports, by adding "+field)
		default:
			compare("the cluster namespace of "+field, old.Namespace, next.Namespace)
		}
	}
	spec := cluster.Spec
	compare("its ID", spec.ID, r.ID)
	compare("its endpoint", spec.APIEndpoint, r.APIEndpoint)
	for _, field := range [][3]string{
		{"its provider", spec.Provider, r.Provider}, {"its region", spec.Region, r.Region}, {"its zones", strings.Join(spec.Zones, ","), strings.Join(r.Zones, ",")},
	} {
		if field[2] != "" || r.Exact {
			compare(field[0], field[1], field[2])
		}
	}
	compareRef("KubeCredentials", spec.SecretRef, r.SecretRef)
	compareRef("KubeImpersonator", spec.ImpersonatorSecretRef, r.ImpersonatorSecretRef)
	if spec.ProxyURL != r.ProxyURL {
		// A proxy's URL may hold a password.
		changes = append(changes, "its proxy")
	}
	return changes
}

// Write makes the Cluster's spec what the agent would, and leaves labels and taints alone.
func (r Registration) Write(ctx context.Context, step *workflow.Step, cluster *Cluster, note string) error {
	changes := r.Changes(cluster)
	if len(changes) == 0 {
		return nil
	}
	r.Deploys = false
	// Strings always encode.
	patch, _ := json.Marshal(map[string]Registration{"spec": r})
	if r.Exact {
		type exact struct {
			Registration
			Provider string   `json:"provider"`
			Region   string   `json:"region"`
			Zones    []string `json:"zones"`
		}
		patch, _ = json.Marshal(map[string]exact{"spec": {r, r.Provider, r.Region, r.Zones}})
	}
	if !step.DryRun {
		if err := mergePatch(ctx, step.Client, cluster.Name, patch); err != nil {
			return err
		}
	}
	entry := workflow.Entry{Ref: Ref(cluster.Name), Action: workflow.Updated, Note: note}
	for _, change := range changes {
		entry.Diff = append(entry.Diff, "~ "+change)
	}
	step.Record(entry)
	return nil
}
