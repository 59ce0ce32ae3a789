package member

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/agentcsr"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/dnslabel"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/redact"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
)

// Options describe the agent. Empty fields keep an existing agent's values. To
// remove the entries of a list or map, pass one that is empty but not nil.
type Options struct {
	// ClusterName defaults to the name in the agent's certificate.
	ClusterName string
	// ClusterNamespace holds the members' credentials on the control plane; see rbac.AgentOptions.
	ClusterNamespace string
	// Namespace holds the agent on the member, and defaults to karmada-system.
	Namespace string

	// Image is required for a new agent. There is no default.
	Image string
	// PullSecrets name Secrets in Namespace, for a private registry.
	PullSecrets []string
	Resources   corev1.ResourceRequirements
	Tolerations []corev1.Toleration
	// ExtraArgs are more flags for karmada-agent, each as --name or --name=value.
	ExtraArgs []string

	// Provider, Region and Zones go into the Cluster, for the scheduler.
	Provider, Region string
	Zones            []string
	// APIEndpoint is the URL at which the control plane reaches the member's API server.
	APIEndpoint string
	// APIProxy is the URL of a proxy from the control plane to APIEndpoint.
	APIProxy string
	// ProxyURL is the URL of a proxy from the member to the control plane. It
	// becomes proxy-url in the agent's kubeconfig.
	ProxyURL string
}

// Validate returns every problem with the fields that are set. The error matches workflow.ErrInvalid.
func (o Options) Validate() error {
	if err := o.problems(); err != nil {
		return invalid(err)
	}
	return nil
}

func (o Options) problems() error {
	problems := []error{
		dnslabel.CheckOptional("namespace", o.Namespace),
		dnslabel.CheckOptional("cluster namespace", o.ClusterNamespace),
		checkImage(o.Image),
		checkResources(o.Resources),
		o.cluster("").Check(),
		agentcsr.CheckProxy("proxy URL", o.ProxyURL),
	}
	if o.ClusterName != "" {
		problems = append(problems, rbac.ValidateClusterName(o.ClusterName))
	}
	for _, name := range o.PullSecrets {
		problems = append(problems, first("pull secret", name, validation.IsDNS1123Subdomain(name)))
	}
	for _, toleration := range o.Tolerations {
		problems = append(problems, checkToleration(toleration))
	}
	for _, arg := range o.ExtraArgs {
		problems = append(problems, checkExtraArg(arg))
	}
	return errors.Join(problems...)
}

func (o Options) clusterNamespace() string {
	return cmp.Or(o.ClusterNamespace, karmada.ClusterNamespace)
}

// cluster returns what an agent with these options writes into its Cluster.
func (o Options) cluster(id string) agentcsr.Cluster {
	return agentcsr.Cluster{ID: id, APIEndpoint: o.APIEndpoint, ProxyURL: o.APIProxy, Provider: o.Provider, Region: o.Region, Zones: o.Zones}
}

func checkResources(resources corev1.ResourceRequirements) error {
	var problems []error
	if len(resources.Claims) > 0 {
		problems = append(problems, errors.New("resources: claims are not supported"))
	}
	for _, list := range []corev1.ResourceList{resources.Requests, resources.Limits} {
		for _, name := range slices.Sorted(maps.Keys(list)) {
			switch quantity := list[name]; {
			case name != corev1.ResourceCPU && name != corev1.ResourceMemory && name != corev1.ResourceEphemeralStorage:
				problems = append(problems, fmt.Errorf("resource %q: want cpu, memory or ephemeral-storage", name))
			case quantity.Sign() < 0:
				problems = append(problems, fmt.Errorf("resource %s: %s is negative", name, &quantity))
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(resources.Limits)) {
		if request, limit := resources.Requests[name], resources.Limits[name]; request.Cmp(limit) > 0 {
			problems = append(problems, fmt.Errorf("resource %s: the request %s is above the limit %s", name, &request, &limit))
		}
	}
	return errors.Join(problems...)
}

func checkToleration(t corev1.Toleration) error {
	var problems []string
	exists := t.Operator == corev1.TolerationOpExists
	switch {
	case !exists && t.Operator != "" && t.Operator != corev1.TolerationOpEqual:
		problems = []string{"its operator must be Equal or Exists"}
	case exists && t.Value != "":
		problems = []string{"the operator Exists takes no value"}
	case !exists && t.Key == "":
		problems = []string{"a value needs a key"}
	case !slices.Contains([]corev1.TaintEffect{"", corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute}, t.Effect):
		problems = []string{"its effect must be NoSchedule, PreferNoSchedule or NoExecute"}
	case t.TolerationSeconds != nil && t.Effect != corev1.TaintEffectNoExecute:
		problems = []string{"only the effect NoExecute takes seconds"}
	case t.Key != "":
		problems = append(validation.IsQualifiedName(t.Key), validation.IsValidLabelValue(t.Value)...)
	}
	return first("toleration", formatToleration(t), problems)
}

func checkExtraArg(arg string) error {
	name, _, _ := strings.Cut(arg, "=")
	switch {
	case !flagName.MatchString(name) || !redact.IsPrintable(arg):
		return fmt.Errorf("extra argument %q: want --name or --name=value, on one line and with no control character", arg)
	// The agent takes an underscore for a hyphen.
	case slices.Contains(ownFlags, strings.ReplaceAll(name, "_", "-")):
		return fmt.Errorf("extra argument %s: it is set from the other options", name)
	case slices.Contains(droppedFlags, strings.ReplaceAll(name, "_", "-")):
		return fmt.Errorf("extra argument %s: karmada-agent has not had that flag since 1.12", name)
	}
	return nil
}

func first(field, value string, problems []string) error {
	if len(problems) == 0 {
		return nil
	}
	return fmt.Errorf("%s %q: %s", field, value, problems[0])
}

// imageCharacters is looser than a registry's grammar. It catches what a shell or a template left behind.
var imageCharacters = regexp.MustCompile(`\A[A-Za-z0-9\[][A-Za-z0-9._:/@+\[\]-]*[A-Za-z0-9_]\z`)

func checkImage(image string) error {
	if image != "" && (!imageCharacters.MatchString(image) || strings.Contains(image, "://")) {
		return fmt.Errorf("image %q: want a reference such as registry.example/karmada/karmada-agent:v1.18.0", image)
	}
	return nil
}

// Warnings returns what the person who chose these options should know.
func (o Options) Warnings() []string {
	if renews, known := agentcsr.ImageRenews(o.Image); known && !renews {
		return []string{fmt.Sprintf("the agent in %s cannot renew its certificate; agents can from %s", o.Image, agentcsr.RenewingVersions)}
	}
	return nil
}

// JoinArgs returns the end of a join command line that deploys this agent, for
// bootstrap.Command.JoinArgs. The Command supplies the cluster's name and namespace.
func (o Options) JoinArgs() ([]string, error) {
	if err := o.Validate(); err != nil {
		return nil, err
	}
	if o.Image == "" {
		return nil, invalid(ErrNoImage)
	}
	return append([]string{"--deploy"}, o.Args()...), nil
}

// Args returns the flags of `karmada-bootstrap member deploy` for the fields that are set, but for the cluster's name and namespace.
func (o Options) Args() []string {
	var args []string
	// An empty list takes the agent's entries away.
	clears := func(flag string, given bool, entries int) {
		if given && entries == 0 {
			args = append(args, flag, "")
		}
	}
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
	clears("--image-pull-secret", o.PullSecrets != nil, len(o.PullSecrets))
	clears("--cluster-zones", o.Zones != nil, len(o.Zones))
	clears("--agent-requests", o.Resources.Requests != nil, len(o.Resources.Requests))
	clears("--agent-limits", o.Resources.Limits != nil, len(o.Resources.Limits))
	clears("--agent-toleration", o.Tolerations != nil, len(o.Tolerations))
	clears("--agent-arg", o.ExtraArgs != nil, len(o.ExtraArgs))
	return args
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
