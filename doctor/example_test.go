package doctor_test

import (
	"context"
	"fmt"
	"log"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/doctor"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
)

func ExampleRun() {
	ctx, server := context.Background(), bootstraptest.NewServer()
	defer server.Close()
	if _, err := bootstrap.Ensure(ctx, server, bootstrap.Config{Info: server.Info}); err != nil {
		log.Panic(err)
	}
	if err := server.RbacV1().ClusterRoleBindings().Delete(ctx, "system:karmada:agent-autoapprove-certificate-rotation", metav1.DeleteOptions{}); err != nil {
		log.Panic(err)
	}

	report, err := doctor.Run(ctx, doctor.Options{Admin: server.Config(), Probe: true})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println("healthy:", report.Healthy())
	for _, finding := range report.Findings {
		if finding.Check == "objects" {
			fmt.Println(finding.Cause)
			fmt.Println("fix:", finding.Fix)
		}
	}
	// Output:
	// healthy: false
	// ClusterRoleBinding system:karmada:agent-autoapprove-certificate-rotation is missing
	// fix: karmada-bootstrap init
}

func ExampleTryCommand() {
	ctx, cp := context.Background(), bootstraptest.New()
	token, err := tokens.Generate()
	if err != nil {
		log.Panic(err)
	}
	cfg := bootstrap.Config{Info: cp.Info, Tokens: []tokens.Spec{{Token: token}}}
	cfg.Info.Server = "karmada-apiserver.karmada-system.svc:5443"
	if _, err := bootstrap.Ensure(ctx, cp, cfg); err != nil {
		log.Panic(err)
	}
	command, err := bootstrap.CommandFor(ctx, cp, token)
	if err != nil {
		log.Panic(err)
	}

	for _, warning := range doctor.TryCommand(ctx, command) {
		fmt.Println(warning)
	}
	// Output:
	// karmada-apiserver.karmada-system.svc:5443 is an in-cluster address, which members elsewhere cannot reach; fix: karmada-bootstrap init --endpoint URL, with an address that members can reach
}
