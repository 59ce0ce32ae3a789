package join_test

import (
	"context"
	"fmt"
	"log"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/join"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
)

// prepared does the admin's part on an in-memory control plane, and returns what the member is told.
func prepared(ctx context.Context, cp *bootstraptest.Server) join.Options {
	token, err := tokens.Generate()
	if err != nil {
		log.Fatal(err)
	}
	if _, err := bootstrap.Ensure(ctx, cp, bootstrap.Config{Info: cp.Info, Agents: []string{"member1"}, Tokens: []tokens.Spec{{Token: token}}}); err != nil {
		log.Fatal(err)
	}
	pins, err := cp.Info.Pins()
	if err != nil {
		log.Fatal(err)
	}
	return join.Options{Endpoint: cp.Info.Server, Token: token, Pins: pins, ClusterName: "member1"}
}

func ExampleRun() {
	ctx, cp := context.Background(), bootstraptest.NewServer()
	defer cp.Close()

	creds, err := join.Run(ctx, prepared(ctx, cp))
	fmt.Println(creds.ClusterName, creds.Lacks, creds.MayRenew, err)
	// Output: member1 [] true <nil>
}

func ExampleRunTo() {
	ctx, cp, member := context.Background(), bootstraptest.NewServer(), bootstraptest.New(bootstraptest.NotKarmada)
	defer cp.Close()

	_, report, err := join.RunTo(ctx, prepared(ctx, cp), join.Outputs{Member: member})
	for _, entry := range report.Entries {
		fmt.Println(entry)
	}
	fmt.Println(err)
	// Output:
	// Namespace karmada-system created
	// Secret karmada-system/karmada-kubeconfig created
	// <nil>
}
