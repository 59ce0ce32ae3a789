package agentcsr

import (
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
)

// firstRenewing holds, for each minor version that had both kinds, the first
// patch whose agent asks the right signer. All later minor versions do.
var firstRenewing = map[uint]uint{15: 7, 16: 4, 17: 1}

// RenewingVersions are the first releases of karmada-agent that can renew, in each minor version.
const RenewingVersions = "1.15.7, 1.16.4, 1.17.1, 1.18.0"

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
