package controller

import (
	"errors"
	"slices"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Permissions returns the rights that the controller needs on its manager's
// server; rbac.Grant turns them into RBAC. Under Operator that is the host
// cluster, and each control plane is reached as its admin. opts.Config may be nil.
func (c Controller) Permissions(opts RunOptions) ([]workflow.Permission, error) {
	if err := c.validateWith(opts); err != nil {
		return nil, err
	}
	var all []workflow.Permission
	add := func(ref workflow.Ref, verbs string) {
		for verb := range strings.FieldsSeq(verbs) {
			all = append(all, workflow.Permission{Verb: verb, Group: ref.Group, Resource: ref.Resource, Namespace: ref.Namespace, Name: ref.Name})
		}
	}
	if opts.LeaderElect {
		leases := workflow.Ref{Group: coordinationv1.GroupName, Resource: "leases", Namespace: opts.leaseNamespace()}
		add(leases, "create")
		leases.Name = c.leaseName()
		add(leases, "get update")
		add(workflow.Ref{Resource: "events", Namespace: leases.Namespace}, "create patch")
	}
	if c.Operator {
		namespaces := opts.Namespaces
		if len(namespaces) == 0 {
			namespaces = []string{metav1.NamespaceAll}
		}
		for _, namespace := range namespaces {
			add(workflow.Ref{Group: karmada.OperatorGroup, Resource: "karmadas", Namespace: namespace}, "list watch")
			add(workflow.Ref{Resource: "events", Namespace: namespace}, "create patch")
			// The last three are for the register command alone.
			add(workflow.Ref{Resource: "secrets", Namespace: namespace}, "get watch create update delete")
		}
		return all, nil
	}

	recipe, recipeErr := bootstrap.Permissions(c.Recipe)
	others, othersErr := workflow.Permissions([]workflow.Task{tokens.Prune()})
	for ref := range c.watched() {
		if ref != publicConfigMaps {
			add(ref, "list watch")
		}
	}
	add(workflow.Ref{Resource: "configmaps", Namespace: metav1.NamespacePublic, Name: clusterInfoReference.Name}, "watch")
	add(tokenSecrets, "list watch")
	add(workflow.Ref{Resource: "events", Namespace: clusterInfoReference.Namespace}, "create patch")
	all = slices.Concat(all, recipe, others, invite.ApproverPermissions(c.Recipe.ClusterNamespace))
	slices.SortFunc(all, func(a, b workflow.Permission) int { return strings.Compare(a.String(), b.String()) })
	return slices.Compact(all), errors.Join(recipeErr, othersErr)
}
