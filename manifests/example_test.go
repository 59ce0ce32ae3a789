package manifests_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/manifests"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// An installer's own YAML is applied like any other task, here to an in-memory control plane.
func Example() {
	objects, err := manifests.Read("addon.yaml", strings.NewReader(`
apiVersion: v1
kind: ServiceAccount
metadata:
  name: agent
`))
	if err != nil {
		log.Fatal(err)
	}
	cp := bootstraptest.New()
	task := manifests.Task("addon", cp.Dynamic(), objects, manifests.Options{Namespace: "addon"})

	report, err := workflow.Run(context.Background(), cp, []workflow.Task{task})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(report)
	// Output:
	// Namespace addon created
	// ServiceAccount addon/agent created
}
