package clusters

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/request"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// Work is the part of a Karmada Work that we need. Its manifests' content is never kept.
type Work struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Preserve  bool `json:"preserveResourcesOnDeletion"`
		Suspended bool `json:"suspendDispatching"`
		Workload  struct {
			Manifests []manifest `json:"manifests"`
		} `json:"workload"`
	} `json:"spec"`

	// shelters is true if it holds the Namespace or the CRD of another Work's preserved object.
	shelters bool
	// foreign is set by MarkForeign.
	foreign bool
}

type manifest struct {
	metav1.TypeMeta
	Metadata objectName
	Spec     definition
}

type objectName struct{ Namespace, Name string }

// definition is what the spec of a CRD says of its kind.
type definition struct {
	Group string
	Names struct{ Kind string }
}

// UnmarshalJSON takes any spec, since another kind may have these fields with other types.
func (d *definition) UnmarshalJSON(data []byte) error {
	type plain definition
	_ = json.Unmarshal(data, (*plain)(d))
	return nil
}

// Deleting an object of these kinds deletes others.
const (
	namespaceKind = "Namespace"
	crdKind       = "CustomResourceDefinition"
)

// Ref names the Work.
func (w Work) Ref() workflow.Ref {
	return workflow.Ref{Group: karmada.WorkGroup, Resource: "works", Kind: "Work", Namespace: w.Namespace, Name: w.Name}
}

// Path is the Work's URL path.
func (w Work) Path() string { return worksPath(w.Namespace) + "/" + w.Name }

func worksPath(namespace string) string {
	return "/apis/" + karmada.WorkGroup + "/v1alpha1/namespaces/" + namespace + "/works"
}

// Works returns a cluster's Works by name. A server that does not serve Works does not show that there are none, so that is an error.
func Works(ctx context.Context, client kubernetes.Interface, cluster string) ([]Work, error) {
	namespace := karmada.ExecutionPrefix + cluster
	byName := map[string]Work{}
	ref := Work{ObjectMeta: metav1.ObjectMeta{Namespace: namespace}}.Ref()
	err := list(ctx, client, ref, at(worksPath(namespace)), func(work Work) { byName[work.Name] = work })
	if errors.Is(err, request.ErrFake) {
		return nil, nil
	}
	works := slices.SortedFunc(maps.Values(byName), func(a, b Work) int { return strings.Compare(a.Name, b.Name) })
	markShelters(works)
	return works, err
}

// Workloads names, sorted, what the agent would delete from its member if these Works were deleted.
func Workloads(works ...Work) []string {
	var workloads []string
	for _, work := range works {
		// The Cluster owns the Works that let the control plane impersonate users on the member.
		if owner := metav1.GetControllerOfNoCopy(&work); work.Spec.Preserve || work.shelters || work.foreign || owner != nil && owner.Kind == "Cluster" {
			continue
		}
		for _, m := range work.Spec.Workload.Manifests {
			name := workflow.Ref{Kind: m.Kind, Namespace: m.Metadata.Namespace, Name: m.Metadata.Name}.String()
			switch {
			case work.Spec.Suspended && m.Kind == "EndpointSlice":
				// Such a Work reports the member's own object to the control plane.
			case m.Kind == namespaceKind:
				workloads = append(workloads, name+", with everything in it")
			case m.Kind == crdKind:
				workloads = append(workloads, name+", with every object of its kind")
			default:
				workloads = append(workloads, name)
			}
		}
	}
	slices.Sort(workloads)
	return workloads
}

// ErrWorkloads means that going on would delete workloads from a member.
var ErrWorkloads = errors.New("this would delete the member's workloads")

const maxListed = 100

// RefuseWorkloads returns an error that lists the workloads and matches ErrWorkloads, or nil if there are none.
func RefuseWorkloads(cluster string, workloads []string) error {
	if len(workloads) == 0 {
		return nil
	}
	list := strings.Join(workloads[:min(len(workloads), maxListed)], "\n  ")
	if len(workloads) > maxListed {
		list += fmt.Sprintf("\n  and %d more", len(workloads)-maxListed)
	}
	return fmt.Errorf("%w; %s has %d:\n  %s", ErrWorkloads, cluster, len(workloads), list)
}

// DeleteWork deletes that very Work, if it is still there.
func DeleteWork(ctx context.Context, client kubernetes.Interface, work Work) error {
	return deleteAt(ctx, client, work.Path(), work.Ref(), work.UID)
}

// Delete deletes the Cluster with this name and UID, if it is still there.
func Delete(ctx context.Context, client kubernetes.Interface, name string, uid types.UID) error {
	return deleteAt(ctx, client, clustersPath+"/"+name, Ref(name), uid)
}

func deleteAt(ctx context.Context, client kubernetes.Interface, path string, ref workflow.Ref, uid types.UID) error {
	body, err := json.Marshal(metav1.NewPreconditionDeleteOptions(string(uid)))
	if err != nil {
		return err
	}
	return workflow.Do(ctx, "delete", ref, func() error {
		err := client.Discovery().RESTClient().Delete().AbsPath(path).
			SetHeader("Accept", "application/json").SetHeader("Content-Type", "application/json").Body(body).Do(ctx).Error()
		// A conflict means that another object has the name now.
		if request.MissingResource(err) != "" || apierrors.IsConflict(err) {
			return nil
		}
		return err
	})
}
