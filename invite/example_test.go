package invite_test

import (
	"context"
	"fmt"
	"time"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/member"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// An admin invites a member, which joins while an approver runs.
func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	controlPlane := bootstraptest.NewServer()
	defer controlPlane.Close()
	if _, err := bootstrap.Ensure(ctx, controlPlane, bootstrap.Config{Info: controlPlane.Info, Generator: rbac.None}); err != nil {
		panic(err)
	}

	invitation, _, err := invite.Create(ctx, controlPlane, invite.Options{Cluster: "member1", Wait: time.Minute})
	if err != nil {
		panic(err)
	}
	decisions := make(chan invite.Decision, 1)
	approver := invite.Approver{OnDecision: func(d invite.Decision) { decisions <- d }}
	go func() { _ = approver.Run(ctx, controlPlane) }()

	// A person would run the line that invitation.Command.Join returns.
	command := invitation.Command
	if _, err := join.Run(ctx, join.Options{Endpoint: command.Info.Server, CA: command.Info.CA, Token: command.Token, ClusterName: "member1"}); err != nil {
		panic(err)
	}
	decision := <-decisions
	fmt.Println(decision.Approved, decision.Message)
	// Output: true the agent of member1
}

func ExampleCreateAll() {
	ctx, controlPlane := context.Background(), bootstraptest.New()
	if _, err := bootstrap.Ensure(ctx, controlPlane, bootstrap.Config{Info: controlPlane.Info, Generator: rbac.None}); err != nil {
		panic(err)
	}

	opts := invite.Options{Deploy: &member.Options{Image: "registry.example/karmada-agent:v1.18.0"}, Wait: time.Minute}
	_, err := invite.CreateAll(ctx, controlPlane, opts, []string{"east", "west"}, func(invitations []invite.Invitation, _ workflow.Report) error {
		// Send each Command.Join to its member here. An error takes all the invitations back.
		for _, invitation := range invitations {
			fmt.Println(invitation.Command.ClusterName, invitation.Command.JoinArgs)
		}
		return nil
	})
	if err != nil {
		panic(err)
	}
	// Output:
	// east [--deploy --agent-image registry.example/karmada-agent:v1.18.0]
	// west [--deploy --agent-image registry.example/karmada-agent:v1.18.0]
}
