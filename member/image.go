package member

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
)

// imageCharacters is looser than a registry's grammar. It catches what a shell or a template left behind.
var imageCharacters = regexp.MustCompile(`\A[A-Za-z0-9\[][A-Za-z0-9._:/@+\[\]-]*[A-Za-z0-9_]\z`)

func checkImage(image string) error {
	if image != "" && (!imageCharacters.MatchString(image) || strings.Contains(image, "://")) {
		return fmt.Errorf("image %q: want a reference such as registry.example/karmada/karmada-agent:v1.18.0", image)
	}
	return nil
}

// firstRenewing holds, for each minor version that had both kinds, the first
// patch whose agent asks the right signer. All later minor versions do.
var firstRenewing = map[uint]uint{15: 7, 16: 4, 17: 1}

const renewingVersions = "1.15.7, 1.16.4, 1.17.1 and 1.18.0"

// ImageRenews reports whether the karmada-agent in an image can renew its own
// certificate. It goes by the tag, so known is false for a digest alone or "latest".
func ImageRenews(image string) (renews, known bool) {
	name, _, _ := strings.Cut(image, "@")
	_, tag, _ := strings.Cut(name[strings.LastIndex(name, "/")+1:], ":")
	v, err := version.ParseSemantic(tag)
	if err != nil || v.Major() != 1 {
		return false, false
	}
	if patch, ok := firstRenewing[v.Minor()]; ok {
		return v.Patch() >= patch, true
	}
	// A preview of 1.18.0 may be older than the fix.
	if v.Minor() == 18 && v.Patch() == 0 && v.PreRelease() != "" {
		return false, false
	}
	return v.Minor() >= 18, true
}

// Warnings returns what the person who chose these options should know.
func (o Options) Warnings() []string {
	if renews, known := ImageRenews(o.Image); known && !renews {
		return []string{fmt.Sprintf("the agent in %s cannot renew its certificate; agents can from %s", o.Image, renewingVersions)}
	}
	return nil
}

// Renews reports whether the agent will ask for a new certificate in time, and
// if it will not or that is not known, why. Whether the control plane would
// approve is join.Credentials.MayRenew.
func (a Agent) Renews() (renews, known bool, why string) {
	if a.Deployment == nil {
		return false, true, "no agent is deployed"
	}
	args := argumentsOf(agentContainer(&a.Deployment.Spec.Template.Spec))
	controllers := args.list(flagControllers)
	on, off := slices.Index(controllers, renewalController), slices.Index(controllers, "-"+renewalController)
	switch renews, known = ImageRenews(a.Options.Image); {
	case known && !renews:
		return false, true, a.Options.Warnings()[0]
	case on < 0 || off >= 0 && off < on:
		return false, true, "the agent's " + renewalController + " controller is off"
	case mountedKubeconfig(&a.Deployment.Spec.Template.Spec) != ownSource:
		return false, true, "the agent renews only the key " + ownSource.key + " of the Secret " + ownSource.name + ", and mounts another"
	case cmp.Or(args.value(flagSecretNamespace), karmada.SystemNamespace) != a.Options.Namespace:
		return false, true, "the agent looks for its Secret in another namespace; see its " + flagSecretNamespace
	case !known:
		return false, false, "the image's tag does not tell its version, and agents can renew from " + renewingVersions
	}
	return true, true, ""
}
