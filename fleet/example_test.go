package fleet_test

import (
	"context"
	"fmt"
	"log"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/fleet"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// An admin invites two members, shuts one out again, and looks at what is left.
func Example() {
	ctx, controlPlane := context.Background(), bootstraptest.New()
	if _, err := bootstrap.Ensure(ctx, controlPlane, bootstrap.Config{Info: controlPlane.Info, Generator: rbac.None}); err != nil {
		panic(err)
	}
	for _, name := range []string{"east", "west"} {
		if _, _, err := invite.Create(ctx, controlPlane, invite.Options{Cluster: name}); err != nil {
			panic(err)
		}
	}
	if _, err := workflow.Run(ctx, controlPlane, []workflow.Task{fleet.Remove(fleet.RemoveOptions{}, "west")}); err != nil {
		panic(err)
	}

	members, err := fleet.List(ctx, controlPlane)
	if err != nil {
		panic(err)
	}
	for _, m := range members {
		if m.Invitation != nil {
			fmt.Println(m.Name, "has an invitation that is", m.Invitation.State)
		}
		if m.Rights.Removed {
			fmt.Println(m.Name, "was removed")
		}
	}
	// Output:
	// east has an invitation that is open
	// west was removed
}

func ExampleEnroll() {
	ctx, cp, cluster := context.Background(), bootstraptest.NewServer(), bootstraptest.New(bootstraptest.NotKarmada)
	defer cp.Close()
	if _, err := bootstrap.Ensure(ctx, cp, bootstrap.Config{Info: cp.Info}); err != nil {
		log.Panic(err)
	}

	// On a real cluster, set Wait too: Enroll then ends with the Cluster Ready, or says why not.
	opts := fleet.EnrollOptions{Cluster: "member1", Member: cluster, Agent: member.Options{Image: "docker.io/karmada/karmada-agent:v1.18.0"}}
	for range 2 {
		result, err := fleet.Enroll(ctx, cp, opts)
		fmt.Println(result.Changed(), err)
	}
	// Output:
	// true <nil>
	// false <nil>
}
