package clusterinfo

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

var ref = workflow.Ref{Resource: "configmaps", Kind: "ConfigMap", Namespace: metav1.NamespacePublic, Name: bootstrapapi.ConfigMapClusterInfo}

// Publish returns the task "cluster-info", which publishes info.
//
// Content that means the same is left as it is, with its signatures, however
// another installer spelled it. An update that changes the content drops the
// signatures, because a wrong one is fatal to `karmadactl register` and a
// missing one is only waited for.
func Publish(info Info) workflow.Task { return publish(info, false) }

// PublishDefault is [Publish], but leaves an endpoint that is already published.
// The CA is still set to info's.
func PublishDefault(info Info) workflow.Task { return publish(info, true) }

func publish(info Info, keepEndpoint bool) workflow.Task {
	info, err := info.Normalize()
	if err != nil {
		return workflow.Invalid(ref.Name, err)
	}
	content, err := info.kubeconfig()
	if err != nil {
		return workflow.Invalid(ref.Name, err)
	}
	declared := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: ref.Namespace, Name: ref.Name},
		Data:       map[string]string{bootstrapapi.KubeConfigKey: content},
	}
	return workflow.ObjectWithRule(ref.Name, declared, func(live, next *corev1.ConfigMap) ([]string, error) {
		if live == nil {
			return nil, nil
		}
		want := info
		published, problem := parse(live.Data[bootstrapapi.KubeConfigKey])
		if keepEndpoint && published.Server != "" {
			want.Server = published.Server
		}
		diff := describeChange(published, want, problem)
		if len(diff) == 0 {
			next.Data = maps.Clone(live.Data)
			return nil, nil
		}
		maps.DeleteFunc(next.Data, func(key, _ string) bool { return strings.HasPrefix(key, bootstrapapi.JWSSignatureKeyPrefix) })
		content, err := want.kubeconfig()
		next.Data[bootstrapapi.KubeConfigKey] = content
		return diff, err
	})
}

func (i Info) kubeconfig() (string, error) {
	// register takes the cluster with the empty name, and crashes on any other.
	data, err := clientcmd.Write(clientcmdapi.Config{Clusters: map[string]*clientcmdapi.Cluster{
		"": {Server: i.Server, CertificateAuthorityData: i.CA},
	}})
	if err != nil {
		return "", fmt.Errorf("write cluster-info's kubeconfig: %w", err)
	}
	return string(data), nil
}

// describeChange returns nothing if published already means what want does.
func describeChange(published, want Info, problem error) []string {
	var diff []string
	if problem != nil {
		diff = append(diff, "- "+strings.ReplaceAll(problem.Error(), "\n", "; "))
	}
	// A part that does not parse has no value to show, and problem says so.
	before, _ := published.HostPort()
	if after, _ := want.HostPort(); before != after {
		if before != "" {
			diff = append(diff, "- server "+published.Server)
		}
		diff = append(diff, "+ server "+want.Server)
	}
	if sameCA(published.CA, want.CA) {
		return diff
	}
	old, _ := published.Pins()
	current, _ := want.Pins()
	lines := len(diff)
	for _, pin := range old {
		if !slices.Contains(current, pin) {
			diff = append(diff, "- CA "+pin)
		}
	}
	for _, pin := range current {
		if !slices.Contains(old, pin) {
			diff = append(diff, "+ CA "+pin)
		}
	}
	if len(diff) == lines {
		diff = append(diff, "~ CA: other certificates for the same keys")
	}
	return diff
}
