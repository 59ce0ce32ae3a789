package member_test

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/utils/ptr"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestEveryProblemIsReportedTogether(t *testing.T) {
	opts := member.Options{
		ClusterName: "a-impersonator", ClusterNamespace: "A", Namespace: "B", Image: "agent:$TAG", PullSecrets: []string{"C"},
		Provider: "a b", Region: "c,d", Zones: []string{""}, APIEndpoint: "https://me:hunter2@a.example", APIProxy: "proxy:3128", ProxyURL: "http://me:hunter2@",
		Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{"cpu": resource.MustParse("2"), "mem": resource.MustParse("1"), "memory": resource.MustParse("-1")},
			Limits:   corev1.ResourceList{"cpu": resource.MustParse("1")},
		},
		Tolerations: []corev1.Toleration{
			{Key: "a", Operator: "Gt"}, {Key: "b", Operator: "Exists", Value: "x"}, {Value: "x"}, {Key: "c", Effect: "Never"}, {Key: "d", TolerationSeconds: ptr.To[int64](1)}, {Key: "e f"},
		},
		ExtraArgs: []string{"v=4", "--v=4\n", "--cluster-name=b", "--cluster_region=c"},
	}
	err := opts.Validate()
	tu.Fails(t, err, "a-impersonator", `cluster namespace "A"`, `namespace "B"`, `image "agent:$TAG"`, `pull secret "C"`, `provider "a b"`, `region "c,d"`, "zone: empty",
		"member's endpoint", "member's proxy", "proxy URL", "above the limit", `resource "mem"`, "is negative",
		"Equal or Exists", "takes no value", "needs a key", "its effect", "takes seconds", `toleration "e f="`, `"v=4"`, `"--v=4\n"`, "--cluster-name: it is set", "--cluster_region: it is set")
	tu.Omits(t, err.Error(), "hunter2")
	_, argsErr := opts.JoinArgs()
	_, describeErr := member.Describe(t.Context(), nil, opts)
	for _, err := range []error{err, argsErr, describeErr, workflow.Validate(member.Tasks(opts)), workflow.Validate([]workflow.Task{deploy(opts)})} {
		if !errors.Is(err, workflow.ErrInvalid) {
			t.Errorf("%v does not match ErrInvalid", err)
		}
	}
	tu.Fails(t, workflow.Validate(member.Tasks(member.Options{})), "cluster name: missing", "image: missing")
}

func TestNoOptionPutsAControlCharacterIntoACommand(t *testing.T) {
	for _, hidden := range []string{"\x1b[2K", "\t", "\u009b", "\u202e", "\xff"} {
		for _, opts := range []member.Options{
			{ExtraArgs: []string{"--v=" + hidden}}, {APIEndpoint: "https://a.example/" + hidden}, {APIEndpoint: "https://a" + hidden},
			{APIProxy: "http://a.example/" + hidden}, {ProxyURL: "http://a.example/" + hidden}, {Region: hidden}, {PullSecrets: []string{hidden}},
		} {
			opts.Image = image
			_, err := opts.JoinArgs()
			tu.Fails(t, err)
			tu.Omits(t, err.Error(), hidden)
		}
		command := bootstrap.Command{Info: bootstraptest.New().Info, Token: tu.Must(tokens.Generate())(t), ClusterName: "a", JoinArgs: []string{hidden}}
		_, err := command.Join()
		tu.Fails(t, err, "cannot be printed")
	}
}

func TestDescribeKeepsToALiveAgent(t *testing.T) {
	w := inMemory(t)
	id := w.read("").ID
	tu.Equal(t, tu.Must(member.Describe(t.Context(), w.member, member.Options{Region: "north"}))(t), join.Cluster{ID: id, APIEndpoint: w.memberConfig.Host, Region: "north"})
	tu.Must(workflow.Run(t.Context(), w.member, member.Tasks(member.Options{ClusterName: "a", Image: image, Provider: "acme"})))(t)
	tu.Equal(t, tu.Must(member.Describe(t.Context(), w.member, member.Options{}))(t), join.Cluster{ID: id, Provider: "acme"})
}

func TestTasksRunOnAFakeClientset(t *testing.T) {
	client, opts := fake.NewClientset(), everything()
	opts.ClusterName = "a"
	tu.Equal(t, len(tu.Must(workflow.Run(t.Context(), client, member.Tasks(opts)))(t).Entries), 5)
	unchanged(t, tu.Must(workflow.Run(t.Context(), client, member.Tasks(opts)))(t))
	tu.Equal(t, tu.Must(member.Describe(t.Context(), client, member.Options{Namespace: opts.Namespace}))(t).Region, "north")
}
