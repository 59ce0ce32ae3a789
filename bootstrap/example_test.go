package bootstrap_test

import (
	"context"
	"fmt"
	"log"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	certutil "k8s.io/client-go/util/cert"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/bootstraptest"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// caPEM stands in for the control plane's CA.
var caPEM, _, _ = certutil.GenerateSelfSignedCertKey("karmada.example", nil, nil)

func ExampleEnsure() {
	ctx, client := context.Background(), fake.NewClientset()
	cfg := bootstrap.Config{Info: clusterinfo.Info{Server: "https://karmada.example:5443", CA: caPEM}}

	report, err := bootstrap.Ensure(ctx, client, cfg)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(report)
	// Output:
	// ValidatingAdmissionPolicy karmada-bootstrap-confine-generator created
	// ValidatingAdmissionPolicyBinding karmada-bootstrap-confine-generator created
	// ClusterRole karmada-bootstrap:generator created
	// ClusterRole system:karmada:agent-rbac-generator created
	// ClusterRoleBinding system:karmada:agent-rbac-generator created
	// Role kube-public/system:karmada:bootstrap-signer-clusterinfo created
	// RoleBinding kube-public/system:karmada:bootstrap-signer-clusterinfo created
	// ClusterRoleBinding system:karmada:agent-bootstrap created
	// ClusterRole system:karmada:certificatesigningrequest:autoapprover created
	// ClusterRoleBinding system:karmada:agent-autoapprove-bootstrap created
	// ClusterRole system:karmada:certificatesigningrequest:selfautoapprover created
	// ClusterRoleBinding system:karmada:agent-autoapprove-certificate-rotation created
	// ValidatingAdmissionPolicy karmada-bootstrap-restrict-agents created
	// ValidatingAdmissionPolicyBinding karmada-bootstrap-restrict-agents created
	// ConfigMap kube-system/karmada-bootstrap-generator created
	// ConfigMap kube-public/cluster-info created
}

// An installer's unit test needs no server.
func Example_unitTest() {
	ctx, client := context.Background(), bootstraptest.New()
	reconcile := func() workflow.Report { // The code under test.
		report, err := bootstrap.Ensure(ctx, client, bootstrap.Config{
			Info:   client.Info,
			Agents: []string{"member1"},
		})
		if err != nil {
			log.Fatal(err)
		}
		return report
	}

	fmt.Println("first pass changes something:", reconcile().Changed())
	fmt.Println("second pass changes something:", reconcile().Changed())

	if err := client.CoreV1().ConfigMaps("kube-public").Delete(ctx, "cluster-info", metav1.DeleteOptions{}); err != nil {
		log.Fatal(err)
	}
	for _, entry := range reconcile().Entries {
		if entry.Changed() {
			fmt.Println(entry)
		}
	}
	// Output:
	// first pass changes something: true
	// second pass changes something: false
	// ConfigMap kube-public/cluster-info created
}

// A reconcile loop keeps a standing token, and learns when to come back.
func ExampleReconcile() {
	ctx, client := context.Background(), fake.NewClientset()
	cfg := bootstrap.Config{
		Info:     clusterinfo.Info{Server: "karmada.example:5443", CA: caPEM},
		Standing: &tokens.Standing{TTL: 48 * time.Hour},
	}
	result, err := bootstrap.Reconcile(ctx, client, cfg)
	if err != nil {
		log.Fatal(err)
	}
	line, err := result.Command.Register() // Command is nil where karmadactl register cannot work.
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(strings.Fields(line)[:4], result.RequeueAfter, time.Until(result.RenewAt).Round(time.Hour))
	// Output: [karmadactl register karmada.example:5443 --token] 10m0s 24h0m0s
}

func ExampleIssue() {
	ctx, client := context.Background(), bootstraptest.New()
	_, err := bootstrap.Issue(ctx, client, bootstrap.IssueOptions{
		Before: bootstrap.Tasks(bootstrap.Config{Info: client.Info}), Register: true, Wait: time.Minute,
		// If this fails, the token is deleted again.
		Deliver: func(command bootstrap.Command) error {
			line, err := command.Register()
			if err == nil {
				_, err = fmt.Println(strings.Fields(line)[:4])
			}
			return err
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [karmadactl register karmada.example:5443 --token]
}
