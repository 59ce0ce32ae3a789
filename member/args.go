package member

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
)

// JoinArgs returns the end of a join command line that deploys this agent, for
// bootstrap.Command.JoinArgs. The Command supplies the cluster's name and namespace.
func (o Options) JoinArgs() ([]string, error) {
	if err := o.Validate(); err != nil {
		return nil, err
	}
	if o.Image == "" {
		return nil, invalid(ErrNoImage)
	}
	args := []string{"--deploy"}
	add := func(flag string, values ...string) {
		for _, value := range values {
			if value != "" {
				args = append(args, flag, value)
			}
		}
	}
	add("--agent-image", o.Image)
	if o.Namespace != karmada.SystemNamespace {
		add("--namespace", o.Namespace)
	}
	add("--image-pull-secret", o.PullSecrets...)
	add("--cluster-provider", o.Provider)
	add("--cluster-region", o.Region)
	add("--cluster-zones", strings.Join(o.Zones, ","))
	add("--cluster-api-endpoint", o.APIEndpoint)
	add("--proxy-server-address", o.APIProxy)
	add("--proxy-url", o.ProxyURL)
	add("--agent-requests", formatResources(o.Resources.Requests))
	add("--agent-limits", formatResources(o.Resources.Limits))
	for _, toleration := range o.Tolerations {
		add("--agent-toleration", formatToleration(toleration))
	}
	add("--agent-arg", o.ExtraArgs...)
	return args, nil
}

func formatResources(list corev1.ResourceList) string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(list)) {
		quantity := list[name]
		pairs = append(pairs, string(name)+"="+quantity.String())
	}
	return strings.Join(pairs, ",")
}

// formatToleration writes KEY[=VALUE][:EFFECT[:SECONDS]], where the key * stands for every taint.
func formatToleration(t corev1.Toleration) string {
	text := cmp.Or(t.Key, "*")
	if t.Operator != corev1.TolerationOpExists {
		text += "=" + t.Value
	}
	if t.Effect != "" {
		text += ":" + string(t.Effect)
	}
	if t.TolerationSeconds != nil {
		text += ":" + strconv.FormatInt(*t.TolerationSeconds, 10)
	}
	return text
}
