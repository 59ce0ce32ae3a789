package fleet_test

import (
	"errors"
	"maps"
	"slices"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	k8stesting "k8s.io/client-go/testing"

	"github.com/karmadabootstrap/karmada-bootstrap/fleet"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestListReadsOnlyTheGivenParts(t *testing.T) {
	client := fake.NewClientset()
	for part, want := range map[fleet.Part][]string{
		fleet.RightsPart:      {"get configmaps", "list clusterrolebindings", "list clusterroles", "list rolebindings", "list roles"},
		fleet.HeartbeatPart:   {"list leases"},
		fleet.InvitationPart:  {"list secrets"},
		fleet.CertificatePart: {"list configmaps"},
	} {
		client.ClearActions()
		tu.Must(fleet.List(t.Context(), client, part, part))(t)
		var asked, permitted []string
		for _, action := range client.Actions() {
			asked = append(asked, action.GetVerb()+" "+action.GetResource().Resource)
		}
		for _, p := range fleet.ListPermissions(part) {
			permitted = append(permitted, p.Verb+" "+p.Resource)
		}
		slices.Sort(asked)
		slices.Sort(permitted)
		tu.Equal(t, asked, want)
		tu.Equal(t, permitted, want)
	}
}

func TestListSaysWhichPartsItCouldNotRead(t *testing.T) {
	client := fake.NewClientset()
	tu.Must(workflow.Run(t.Context(), client, []workflow.Task{rbac.Agents(rbac.AgentOptions{}, "a")}))(t)
	client.PrependReactor("list", "leases", func(k8stesting.Action) (bool, runtime.Object, error) {
		return true, nil, apierrors.NewBadRequest("no Leases today")
	})
	members, err := fleet.List(t.Context(), client)
	tu.Equal(t, members, []fleet.Member{{Name: "a", Rights: &fleet.Rights{User: rbac.AgentUser("a"), ClusterNamespace: "karmada-cluster"}}})
	var unread fleet.Unread
	if !errors.As(err, &unread) {
		t.Fatalf("got the error %v, want one of type Unread", err)
	}
	tu.Equal(t, slices.Sorted(maps.Keys(unread)), []fleet.Part{fleet.ClusterPart, fleet.HeartbeatPart})
	tu.Equal(t, apierrors.ReasonForError(unread[fleet.HeartbeatPart]), metav1.StatusReasonBadRequest)
	tu.Fails(t, err, "the Cluster API is not served", "no Leases today")

	_, err = fleet.List(t.Context(), client, "mood")
	tu.Fails(t, err, `no part "mood"`)
}
