package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// CheckCluster makes the checks that the agent makes when it starts, and returns
// why it would exit or lose its heartbeat. controlPlane must act as the agent.
// The error may match [ErrRebuilt], [ErrClusterChanged] or [ErrNotPrepared].
func (a Agent) CheckCluster(ctx context.Context, controlPlane kubernetes.Interface) error {
	name := a.Options.ClusterName
	cluster, err := clusters.Get(ctx, controlPlane, name)
	switch {
	case err != nil:
	case cluster == nil:
		err = a.checkIDIsFree(ctx, controlPlane)
	case cluster.DeletionTimestamp != nil:
		err = fmt.Errorf("the Cluster %s is being deleted", name)
	case cluster.Spec.ID != a.ID:
		err = fmt.Errorf("%w: the Cluster %s has the ID %q, and this cluster has %q", ErrRebuilt, name, cluster.Spec.ID, a.ID)
	default:
		err = a.checkSpec(ctx, controlPlane, cluster)
	}
	if err != nil {
		return err
	}

	var problems []error
	needed := []string{karmada.ClusterNamespace, cmp.Or(a.Options.ClusterNamespace, karmada.ClusterNamespace), a.LeaseNamespace}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(needed))) {
		switch namespace, err := get(ctx, controlPlane.CoreV1().Namespaces().Get, namespaceRef(name)); {
		case err != nil:
			return err
		case namespace == nil:
			problems = append(problems, fmt.Errorf("%w: it has no namespace %s; create that there", ErrNotPrepared, name))
		case namespace.DeletionTimestamp != nil:
			problems = append(problems, fmt.Errorf("%w: its namespace %s is being deleted", ErrNotPrepared, name))
		}
	}
	return errors.Join(problems...)
}

// check is CheckCluster for an agent whose credentials have been verified.
func (a Agent) check(ctx context.Context, controlPlane kubernetes.Interface) error {
	if lacks := a.Credentials.Lacks; len(lacks) > 0 {
		return fmt.Errorf("%w: %s lacks rights, such as %s", ErrNotPrepared, karmada.AgentUserPrefix+a.Options.ClusterName, lacks[0])
	}
	return a.CheckCluster(ctx, controlPlane)
}

func (a Agent) checkIDIsFree(ctx context.Context, controlPlane kubernetes.Interface) error {
	all, err := clusters.List(ctx, controlPlane)
	for name, cluster := range all {
		if a.ID != "" && cluster.Spec.ID == a.ID {
			return fmt.Errorf("this cluster is a member already, as %q, and Karmada gives a cluster one name", name)
		}
	}
	return err
}

func (a Agent) checkSpec(ctx context.Context, controlPlane kubernetes.Interface, cluster *clusters.Cluster) error {
	var changes []string
	compare := func(field, old, next string) {
		if old != next {
			changes = append(changes, fmt.Sprintf("%s from %q to %q", field, old, next))
		}
	}
	o, spec := a.Options, cluster.Spec
	compare("its sync mode", spec.SyncMode, karmada.PullMode)
	compare("its endpoint", spec.APIEndpoint, o.APIEndpoint)
	// The agent leaves these three as they are if it is given none.
	compare("its provider", spec.Provider, cmp.Or(o.Provider, spec.Provider))
	compare("its region", spec.Region, cmp.Or(o.Region, spec.Region))
	zones := strings.Join(spec.Zones, ",")
	compare("its zones", zones, cmp.Or(strings.Join(o.Zones, ","), zones))
	if spec.SecretRef != nil {
		compare("its cluster namespace", spec.SecretRef.Namespace, cmp.Or(o.ClusterNamespace, karmada.ClusterNamespace))
	}
	if reported := parseArguments(o.ExtraArgs).list(flagReportSecrets); reported != nil &&
		(slices.Contains(reported, "KubeCredentials") != (spec.SecretRef != nil) || slices.Contains(reported, "KubeImpersonator") != (spec.ImpersonatorSecretRef != nil)) {
		changes = append(changes, "the Secrets that it reports")
	}
	if spec.ProxyURL != o.APIProxy {
		// A proxy's URL may hold a password.
		changes = append(changes, "its proxy")
	}
	if len(changes) == 0 {
		return nil
	}
	var allowed bool
	err := workflow.Do(ctx, "create", workflow.Ref{Group: authorizationv1.GroupName, Resource: "selfsubjectaccessreviews"}, func() (err error) {
		allowed, err = request.SelfAllowed(ctx, controlPlane, &authorizationv1.ResourceAttributes{Verb: "update", Group: karmada.ClusterGroup, Resource: "clusters", Name: cluster.Name})
		return err
	})
	if err != nil || allowed {
		return err
	}
	return fmt.Errorf("%w, so it would exit: it has to change %s", ErrClusterChanged, strings.Join(changes, ", "))
}
