package ocm_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/manifests"
	"github.com/karmadabootstrap/karmada-bootstrap/ocm"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func ExampleTasks() {
	ctx, hub := context.Background(), bootstraptest.New(bootstraptest.NotKarmada)
	cfg := ocm.Config{ClusterInfo: &clusterinfo.Options{Default: hub.Info}}
	for range 2 {
		report, err := workflow.Run(ctx, hub, ocm.Tasks(cfg))
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println("changed:", report.Changed())
	}

	line, err := ocm.JoinCommand(ctx, hub, cfg, ocm.JoinOptions{ClusterName: "spoke", Wait: time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(strings.Fields(line)[4:]) // The words before hold the token.
	// Output:
	// changed: true
	// changed: false
	// [--hub-apiserver https://karmada.example:5443 --cluster-name spoke]
}

func ExampleWorkAgentRights() {
	addon, err := manifests.Read("addon.yaml", strings.NewReader("{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}"))
	if err != nil {
		log.Fatal(err)
	}
	if _, err := workflow.Render(os.Stdout, []workflow.Task{ocm.WorkAgentRights("addon", addon)}); err != nil {
		log.Fatal(err)
	}
	// Output:
	// ---
	// apiVersion: rbac.authorization.k8s.io/v1
	// kind: ClusterRole
	// metadata:
	//   labels:
	//     karmada-bootstrap/managed: "true"
	//     open-cluster-management.io/aggregate-to-work: "true"
	//   name: addon
	// rules:
	// - apiGroups:
	//   - ""
	//   resources:
	//   - configmaps
	//   verbs:
	//   - create
	// - apiGroups:
	//   - ""
	//   resourceNames:
	//   - settings
	//   resources:
	//   - configmaps
	//   verbs:
	//   - delete
	//   - get
	//   - patch
	//   - update
}
