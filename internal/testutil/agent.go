package testutil

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"reflect"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"
)

// standIn makes karmada-agent's requests in its order, and exits where it does.
type standIn struct {
	flags                  map[string]string
	name, namespace, id    string
	holder                 string
	memberCA               []byte
	member, controlPlane   kubernetes.Interface
	workloads, karmadasAPI dynamic.Interface
}

// StandInAgent is a [Program] that acts as karmada-agent does, with the pod's
// arguments, kubeconfig and ServiceAccount. It renews no certificate, and exits at once if its image is tagged "broken", or on a flag that Karmada 1.12 lacks.
func StandInAgent(ctx context.Context, container Container) error {
	if strings.HasSuffix(container.Image, ":broken") {
		return errors.New("exec format error")
	}
	a := &standIn{flags: map[string]string{}, holder: container.Pod + "_" + rand.Text(), memberCA: container.Member.CAData}
	for _, arg := range container.Args {
		name, value, _ := strings.Cut(strings.TrimPrefix(arg, "--"), "=")
		if slices.Contains([]string{"bind-address", "secure-port", "no-such-flag"}, name) {
			return errors.New("Error: unknown flag: --" + name)
		}
		a.flags[name] = value
	}
	a.name, a.namespace = a.flags["cluster-name"], cmp.Or(a.flags["cluster-namespace"], "karmada-cluster")
	controlPlane, err := clientcmd.RESTConfigFromKubeConfig(container.Files[a.flags["karmada-kubeconfig"]])
	if err != nil {
		return fmt.Errorf("no kubeconfig for the control plane: %w", err)
	}
	// With a Dial of its own, a new process shares no connection with the last.
	controlPlane.QPS, controlPlane.Dial = -1, new(net.Dialer).DialContext
	member := rest.CopyConfig(container.Member)
	member.Impersonate.UserName = "system:serviceaccount:" + container.Namespace + ":" + container.ServiceAccount
	a.controlPlane, err = kubernetes.NewForConfig(controlPlane)
	if err != nil {
		return err
	}
	a.member, a.workloads, a.karmadasAPI = kubernetes.NewForConfigOrDie(member), dynamic.NewForConfigOrDie(member), dynamic.NewForConfigOrDie(controlPlane)
	if err := a.register(ctx); err != nil {
		return err
	}
	return a.serve(ctx)
}

func (a *standIn) register(ctx context.Context) error {
	system, err := a.member.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return err
	}
	a.id = string(system.UID)
	list, err := a.karmadasAPI.Resource(Clusters).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, cluster := range list.Items {
		if id, _, _ := unstructured.NestedString(cluster.Object, "spec", "id"); (id == a.id) != (cluster.GetName() == a.name) {
			return fmt.Errorf("a Cluster has the ID %s or the name %s already", a.id, a.name)
		}
	}
	if err := errors.Join(a.prepareMember(ctx), ensureNamespace(ctx, a.controlPlane, a.namespace)); err != nil {
		return err
	}
	secrets, names := a.controlPlane.CoreV1().Secrets(a.namespace), a.reported()
	for field, name := range names {
		data := map[string][]byte{"token": a.token(ctx, "karmada-impersonator")}
		if field == "secretRef" {
			data = map[string][]byte{"token": a.token(ctx, "karmada-"+a.name), "caBundle": a.memberCA}
		}
		// A Secret that exists is never refreshed.
		_, err := secrets.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: data}, metav1.CreateOptions{})
		if ignoreExists(err) != nil {
			return err
		}
	}
	cluster, err := a.writeCluster(ctx)
	if err != nil {
		return err
	}
	owner := fmt.Appendf(nil, `{"metadata": {"ownerReferences": [{"apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "name": %q, "uid": %q, "controller": true}]}}`, a.name, cluster.GetUID())
	for _, name := range names {
		if _, err := secrets.Patch(ctx, name, types.MergePatchType, owner, metav1.PatchOptions{}); err != nil {
			return err
		}
	}
	return nil
}

// token returns one that lives as long as the account's Secret, with no wait for a
// controller to fill that in. The ID stands in for it on a member that issues none.
func (a *standIn) token(ctx context.Context, account string) []byte {
	if secret, err := a.member.CoreV1().Secrets(a.namespace).Get(ctx, account, metav1.GetOptions{}); err == nil && secret.Data["token"] != nil {
		return secret.Data["token"]
	}
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Secret", Name: account}}}
	issued, err := a.member.CoreV1().ServiceAccounts(a.namespace).CreateToken(ctx, account, request, metav1.CreateOptions{})
	if err != nil {
		return []byte(a.id)
	}
	return []byte(issued.Status.Token)
}

// reported returns the names of the Secrets that the agent stores on the control plane, by the Cluster's field.
func (a *standIn) reported() map[string]string {
	names := map[string]string{}
	kinds := cmp.Or(a.flags["report-secrets"], "KubeCredentials,KubeImpersonator")
	if strings.Contains(kinds, "KubeCredentials") {
		names["secretRef"] = a.name
	}
	if strings.Contains(kinds, "KubeImpersonator") {
		names["impersonatorSecretRef"] = a.name + "-impersonator"
	}
	return names
}

// prepareMember makes the accounts with which the control plane would reach the member.
func (a *standIn) prepareMember(ctx context.Context) error {
	errs := []error{ensureNamespace(ctx, a.member, a.namespace)}
	for document := range strings.SplitSeq(strings.NewReplacer("$NS", a.namespace, "$ACCOUNT", "karmada-"+a.name).Replace(accounts), "---") {
		obj := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte(document), obj); err != nil {
			return err
		}
		_, err := resourceFor(a.workloads, obj).Create(ctx, obj, metav1.CreateOptions{})
		errs = append(errs, ignoreExists(err))
	}
	return errors.Join(errs...)
}

const accounts = `{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: "$NS", name: karmada-impersonator}}
---
{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token,
 metadata: {namespace: "$NS", name: karmada-impersonator, annotations: {kubernetes.io/service-account.name: karmada-impersonator}}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: "$NS", name: $ACCOUNT}}
---
{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token,
 metadata: {namespace: "$NS", name: $ACCOUNT, annotations: {kubernetes.io/service-account.name: $ACCOUNT}}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: "karmada-controller-manager:$ACCOUNT"},
 rules: [{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}, {nonResourceURLs: ["*"], verbs: [get]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: "karmada-controller-manager:$ACCOUNT"},
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "karmada-controller-manager:$ACCOUNT"},
 subjects: [{kind: ServiceAccount, namespace: "$NS", name: $ACCOUNT}]}`

// writeCluster creates the Cluster, or updates it if its spec differs, which the standard rights do not allow.
func (a *standIn) writeCluster(ctx context.Context) (*unstructured.Unstructured, error) {
	clusters := a.karmadasAPI.Resource(Clusters)
	cluster, err := clusters.Get(ctx, a.name, metav1.GetOptions{})
	isNew := apierrors.IsNotFound(err)
	if isNew {
		cluster = &unstructured.Unstructured{Object: object{"apiVersion": Clusters.GroupVersion().String(), "kind": "Cluster", "metadata": object{"name": a.name}, "spec": object{}}}
	} else if err != nil {
		return nil, err
	}
	old := cluster.DeepCopy()
	spec := cluster.Object["spec"].(object)
	spec["syncMode"], spec["id"] = "Pull", a.id
	for field, name := range a.reported() {
		spec[field] = object{"namespace": a.namespace, "name": name}
	}
	for field, flag := range map[string]string{"apiEndpoint": "cluster-api-endpoint", "proxyURL": "proxy-server-address", "provider": "cluster-provider", "region": "cluster-region"} {
		// The aggregated server drops an empty field, where a CRD stores it.
		if have, _ := spec[field].(string); have != a.flags[flag] && (a.flags[flag] != "" || field == "apiEndpoint" || field == "proxyURL") {
			spec[field] = a.flags[flag]
		}
	}
	if zones := a.flags["cluster-zones"]; zones != "" {
		_ = unstructured.SetNestedStringSlice(spec, strings.Split(zones, ","), "zones")
	}
	switch {
	case isNew:
		return clusters.Create(ctx, cluster, metav1.CreateOptions{})
	case !reflect.DeepEqual(old, cluster):
		return clusters.Update(ctx, cluster, metav1.UpdateOptions{})
	}
	return cluster, nil
}

// object is a JSON object, as Unstructured holds it.
type object = map[string]any

func ensureNamespace(ctx context.Context, client kubernetes.Interface, name string) error {
	_, err := client.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = client.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	}
	return err
}

func ignoreExists(err error) error {
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}
