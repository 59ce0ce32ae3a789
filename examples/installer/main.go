// Command installer calls the library as `karmadactl init` would: from a
// kubeconfig file, with tasks of its own in the chain, and with progress on the
// terminal. kube-controller-manager is not running yet at that point of an
// install, so it waits for no signature. With --uninstall it takes everything away again.
//
// With --host-namespace it also registers Karmada's aggregated API server and one
// webhook, to show kinds beyond those of a bootstrap. main_test.go tests all of it
// on an in-memory control plane.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/utils/ptr"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

const systemNamespace = "karmada-system"

type installer struct {
	client  kubernetes.Interface
	dynamic dynamic.Interface
	info    clusterinfo.Info
	// hostNamespace is where Karmada's components run on the host cluster.
	hostNamespace string
	dryRun        bool
}

func main() {
	var i installer
	kubeconfig := flag.String("kubeconfig", "", "kubeconfig of the Karmada API server")
	flag.StringVar(&i.hostNamespace, "host-namespace", "", "register the aggregated API server and the webhook that run in this namespace of the host cluster")
	flag.BoolVar(&i.dryRun, "dry-run", false, "write nothing")
	uninstall := flag.Bool("uninstall", false, "remove what this installer has made")
	flag.Parse()
	action := i.install
	if *uninstall {
		action = i.uninstall
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := i.connect(*kubeconfig)
	if err == nil {
		err = action(ctx, os.Stdout)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func (i *installer) connect(kubeconfig string) (err error) {
	if kubeconfig == "" {
		return errors.New("--kubeconfig is required")
	}
	i.info, err = clusterinfo.FromKubeconfigFile(kubeconfig, "")
	if err != nil {
		return err
	}
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	i.client, err = kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	i.dynamic, err = dynamic.NewForConfig(config)
	return err
}

// install takes back what it created if it fails, and leaves what was there before.
func (i *installer) install(ctx context.Context, out io.Writer) error {
	var journal workflow.Journal
	_, err := workflow.Run(ctx, i.client, i.tasks(), append(i.options(out), workflow.Track(&journal))...)
	if err != nil {
		_, undoErr := journal.Undo(context.WithoutCancel(ctx), i.options(out)...)
		err = errors.Join(err, undoErr)
	}
	return err
}

// uninstall removes the same tasks. That also takes the tokens that were issued under their Config since.
func (i *installer) uninstall(ctx context.Context, out io.Writer) error {
	_, err := workflow.Remove(ctx, i.client, i.tasks(), i.options(out)...)
	return err
}

func (i *installer) options(out io.Writer) []workflow.Option {
	opts := []workflow.Option{workflow.OnProgress(func(p workflow.Progress) {
		if p.Entry == nil {
			fmt.Fprintf(out, "[%s]\n", p.Task)
		} else {
			fmt.Fprintf(out, "  %s\n", p.Entry)
		}
	})}
	if i.dryRun {
		opts = append(opts, workflow.DryRun())
	}
	return opts
}

// config is the one place that names the owner.
func (i *installer) config() bootstrap.Config {
	return bootstrap.Config{
		Owner:       "example-installer",
		ClusterInfo: &clusterinfo.Options{Default: i.info},
		UserRoles:   &rbac.UserRoleOptions{},
		Labels:      map[string]string{"karmada.io/system": "true"},
	}
}

// tasks mixes the installer's own with the library's. All get the same owner, dry run, report and retries.
func (i *installer) tasks() []workflow.Task {
	cfg := i.config()
	labels := cfg.ObjectLabels()
	tasks := []workflow.Task{workflow.Objects("system-namespace", &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: systemNamespace}}).WithLabels(labels)}
	// The recipe knows a control plane by its CRDs and this APIService, which need not answer yet.
	if i.hostNamespace != "" {
		tasks = append(tasks, i.aggregatedAPI().WithLabels(labels))
	}
	tasks = append(tasks, bootstrap.CheckServer(bootstrap.ServerCheck{Wait: 2 * time.Minute}))
	tasks = append(tasks, bootstrap.Tasks(cfg)...)
	if i.hostNamespace != "" {
		tasks = append(tasks, i.webhook().WithLabels(labels))
	}
	return tasks
}

func (i *installer) aggregatedAPI() workflow.Task {
	const name = "karmada-aggregated-apiserver"
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: systemNamespace, Name: name},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: name + "." + i.hostNamespace + ".svc"},
	}
	apiService := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
		"metadata": map[string]any{"name": "v1alpha1.cluster.karmada.io"},
		"spec": map[string]any{
			"group": "cluster.karmada.io", "version": "v1alpha1", "groupPriorityMinimum": 2000, "versionPriority": 10,
			"service": map[string]any{"namespace": systemNamespace, "name": name}, "caBundle": i.info.CA,
		},
	}}
	// A clientset has no APIServices, so this task goes through the dynamic client.
	return workflow.Objects("aggregated-api", apiService, service).WithClient(workflow.Dynamic(i.dynamic, nil))
}

func (i *installer) webhook() workflow.Task {
	return workflow.Objects("webhook", &admissionv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "example-validation"},
		Webhooks: []admissionv1.ValidatingWebhook{{
			Name: "propagationpolicy.karmada.io",
			ClientConfig: admissionv1.WebhookClientConfig{
				URL: ptr.To("https://karmada-webhook." + i.hostNamespace + ".svc/validate-propagationpolicy"), CABundle: i.info.CA,
			},
			Rules: []admissionv1.RuleWithOperations{{
				Operations: []admissionv1.OperationType{admissionv1.Create, admissionv1.Update},
				Rule:       admissionv1.Rule{APIGroups: []string{"policy.karmada.io"}, APIVersions: []string{"*"}, Resources: []string{"propagationpolicies"}},
			}},
			SideEffects:             ptr.To(admissionv1.SideEffectClassNone),
			AdmissionReviewVersions: []string{"v1"},
		}},
	})
}
