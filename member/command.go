package member

import (
	"regexp"
	"slices"
	"strings"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
)

// The flags of karmada-agent that follow from Options.
const (
	flagKubeconfig       = "--karmada-kubeconfig"
	flagContext          = "--karmada-context"
	flagSecretNamespace  = "--karmada-kubeconfig-namespace"
	flagClusterName      = "--cluster-name"
	flagClusterNamespace = "--cluster-namespace"
	flagAPIEndpoint      = "--cluster-api-endpoint"
	flagAPIProxy         = "--proxy-server-address"
	flagProvider         = "--cluster-provider"
	flagRegion           = "--cluster-region"
	flagZones            = "--cluster-zones"
	flagHealthAddress    = "--health-probe-bind-address"
)

// These may be among the extra arguments, and we need to know their values.
const (
	flagControllers    = "--controllers"
	flagReportSecrets  = "--report-secrets"
	flagLeaderElect    = "--leader-elect"
	flagLeaseNamespace = "--leader-elect-resource-namespace"
)

const renewalController = "certRotation"

var (
	ownFlags = []string{
		flagKubeconfig, flagContext, flagSecretNamespace, flagClusterName, flagClusterNamespace,
		flagAPIEndpoint, flagAPIProxy, flagProvider, flagRegion, flagZones, flagHealthAddress,
	}
	// The health address has replaced these, and an agent of 1.12 or later exits on them.
	droppedFlags = []string{"--bind-address", "--secure-port"}
	flagName     = regexp.MustCompile(`\A--[A-Za-z][A-Za-z0-9_-]*\z`)

	// The kubelet expands $(NAME) in a command, and takes $$ for $.
	escape   = strings.NewReplacer("$", "$$").Replace
	unescape = strings.NewReplacer("$$", "$").Replace
)

// arguments are flags in the form --name or --name=value, as a pod's spec holds them.
type arguments []string

// parseArguments takes a container's command and args, and joins each flag to a value in the next word.
func parseArguments(words []string) arguments {
	var args arguments
	for _, word := range words {
		switch last := len(args) - 1; {
		case strings.HasPrefix(word, "-"):
			// The agent takes an underscore in a flag's name for a hyphen.
			name, _, _ := strings.Cut(word, "=")
			args = append(args, "--"+strings.ReplaceAll(strings.TrimLeft(name, "-"), "_", "-")+word[len(name):])
		case last >= 0 && !strings.Contains(args[last], "="):
			args[last] += "=" + word
		}
	}
	return args
}

// values returns each value that a flag is given.
func (a arguments) values(flag string) []string {
	var values []string
	for _, arg := range a {
		if value, ok := strings.CutPrefix(arg, flag+"="); ok {
			values = append(values, unescape(value))
		}
	}
	return values
}

// value returns a flag's last value, which is the one that counts.
func (a arguments) value(flag string) string {
	if values := a.values(flag); len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

// list returns the items of a flag that takes a list, which add up.
func (a arguments) list(flag string) []string {
	if items := strings.FieldsFunc(strings.Join(a.values(flag), ","), func(r rune) bool { return r == ',' }); len(items) > 0 {
		return items
	}
	return nil
}

func (a arguments) without(flags ...string) arguments {
	return slices.DeleteFunc(slices.Clone(a), func(arg string) bool {
		name, _, _ := strings.Cut(arg, "=")
		return slices.Contains(flags, name)
	})
}

// command returns the agent's whole command line. Unless o has extra arguments, it keeps those of the live one.
func (o Options) command(live arguments) []string {
	extra := live.without(ownFlags...).without(droppedFlags...)
	// register names the member's namespace here, which the control plane need not have.
	if extra.value(flagLeaseNamespace) == o.Namespace && live.value(flagSecretNamespace) == "" {
		extra = extra.without(flagLeaseNamespace)
	}
	if o.ExtraArgs != nil {
		reported := extra.values(flagReportSecrets)
		extra = nil
		for _, arg := range o.ExtraArgs {
			extra = append(extra, escape(arg))
		}
		// Without this flag, an agent that keeps the member's credentials to itself would hand them over.
		if reported != nil && parseArguments(extra).values(flagReportSecrets) == nil {
			extra = append(extra, flagReportSecrets+"="+strings.Join(reported, ","))
		}
	}
	controllers := extra.list(flagControllers)
	if controllers == nil {
		controllers = []string{"*"}
	}
	if !slices.Contains(controllers, renewalController) && !slices.Contains(controllers, "-"+renewalController) {
		controllers = append(controllers, renewalController)
	}

	command := []string{"/bin/" + karmada.AgentName}
	for _, flag := range [][2]string{
		{flagKubeconfig, kubeconfigFolder + "/" + karmada.AgentSecret},
		{flagSecretNamespace, o.Namespace},
		{flagClusterName, o.ClusterName},
		{flagClusterNamespace, o.clusterNamespace()},
		{flagAPIEndpoint, o.APIEndpoint},
		{flagAPIProxy, o.APIProxy},
		{flagProvider, o.Provider},
		{flagRegion, o.Region},
		{flagZones, strings.Join(o.Zones, ",")},
		{flagHealthAddress, healthAddress},
		{flagControllers, strings.Join(controllers, ",")},
	} {
		if flag[1] != "" {
			command = append(command, flag[0]+"="+escape(flag[1]))
		}
	}
	return append(command, extra.without(flagControllers)...)
}
