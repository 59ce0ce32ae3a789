package clusterinfo_test

import (
	"context"
	"fmt"
	"log"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// An admin names the endpoint once. A loop that knows only its own address keeps it.
func ExamplePublish() {
	ctx, client := context.Background(), bootstraptest.New()
	own := clusterinfo.Info{Server: "karmada-apiserver.karmada-system.svc:5443", CA: client.Info.CA}

	loop := clusterinfo.Publish(clusterinfo.Info{}, &clusterinfo.Options{Default: own})
	admin := clusterinfo.Publish(clusterinfo.Info{Server: "karmada.example"}, &clusterinfo.Options{Default: own})
	reset := clusterinfo.Publish(clusterinfo.Info{}, &clusterinfo.Options{Default: own, ResetEndpoint: true})

	for _, task := range []workflow.Task{loop, admin, loop, reset} {
		if _, err := workflow.Run(ctx, client, []workflow.Task{task}); err != nil {
			log.Fatal(err)
		}
		published, err := clusterinfo.Read(ctx, client)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(published.Server)
	}
	// Output:
	// https://karmada-apiserver.karmada-system.svc:5443
	// https://karmada.example
	// https://karmada.example
	// https://karmada-apiserver.karmada-system.svc:5443
}
