package member_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func ExampleJoin() {
	ctx, cp, cluster := context.Background(), bootstraptest.NewServer(), bootstraptest.New(bootstraptest.NotKarmada)
	defer cp.Close()
	token, err := tokens.Generate()
	if err == nil {
		recipe := bootstrap.Tasks(bootstrap.Config{Info: cp.Info, Tokens: []tokens.Spec{{Token: token}}})
		_, err = workflow.Run(ctx, cp, append(recipe, rbac.Agents(rbac.AgentOptions{}, "member1")))
	}
	if err != nil {
		log.Panic(err)
	}

	// On a real cluster, set Wait too: the task then ends with the Cluster Ready, or says why not.
	report, err := workflow.Run(ctx, cluster, []workflow.Task{member.Join(member.JoinOptions{
		Join:  join.Options{Endpoint: cp.Info.Server, CA: cp.Info.CA, Token: token, ClusterName: "member1"},
		Agent: member.Options{Image: "docker.io/karmada/karmada-agent:v1.18.0", Region: "north"},
	})})
	for _, entry := range report.Entries {
		fmt.Println(entry)
	}
	fmt.Println(err)
	// Output:
	// Namespace karmada-system created
	// Secret karmada-system/karmada-kubeconfig created
	// ServiceAccount karmada-system/karmada-agent-sa created
	// ClusterRole karmada-agent created
	// ClusterRoleBinding karmada-agent created
	// Deployment karmada-system/karmada-agent created
	// <nil>
}

func ExampleOptions_JoinArgs() {
	args, err := member.Options{Image: "registry.example/karmada-agent:v1.18.0", PullSecrets: []string{"registry"}, Zones: []string{"n1", "n2"}}.JoinArgs()
	fmt.Println(strings.Join(args, " "), err)
	// Output: --deploy --agent-image registry.example/karmada-agent:v1.18.0 --image-pull-secret registry --cluster-zones n1,n2 <nil>
}
