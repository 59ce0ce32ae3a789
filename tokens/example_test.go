package tokens_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func ExampleEnsure() {
	ctx, client := context.Background(), bootstraptest.New()
	token, err := tokens.Parse("abcdef.0123456789abcdef") // Or tokens.Generate.
	if err != nil {
		log.Fatal(err)
	}
	report, err := workflow.Run(ctx, client, []workflow.Task{
		tokens.Ensure(tokens.Spec{Token: token, TTL: time.Hour}),
		tokens.WaitAccepted(token, time.Minute),
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(report)
	fmt.Println(token) // Only Reveal shows the secret.
	// Output:
	// Secret kube-system/bootstrap-token-abcdef created
	// abcdef.****************
}
