package rbac_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// A mode is named once, and a run that names none keeps it.
func ExampleGenerator() {
	ctx, client := context.Background(), bootstraptest.New()
	for _, opts := range []rbac.GeneratorOptions{{Mode: rbac.Confined}, {}} {
		report, err := workflow.Run(ctx, client, []workflow.Task{rbac.Generator(opts)})
		if err != nil {
			log.Fatal(err)
		}
		recorded, err := bootstrap.ReadChoices(ctx, client)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(recorded.Generator, "changed:", report.Changed())
	}
	// Output:
	// confined changed: true
	// confined changed: false
}

func ExampleAgents() {
	ctx, client := context.Background(), bootstraptest.New()
	rights := rbac.Agents(rbac.AgentOptions{}, "member1")
	report, err := workflow.Run(ctx, client, []workflow.Task{rights, rbac.WaitInForce(time.Minute, rights)})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(report)
	// Output:
	// Namespace karmada-cluster created
	// Namespace karmada-es-member1 created
	// Namespace karmada-system created
	// ClusterRole system:karmada:member1:agent created
	// ClusterRoleBinding system:karmada:member1:agent created
	// Role karmada-cluster/system:karmada:member1:agent-secret created
	// RoleBinding karmada-cluster/system:karmada:member1:agent-secret created
	// Role karmada-es-member1/system:karmada:member1:agent-work created
	// RoleBinding karmada-es-member1/system:karmada:member1:agent-work created
}
