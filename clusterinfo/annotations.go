package clusterinfo

import (
	"maps"

	corev1 "k8s.io/api/core/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
)

// These annotations hold the endpoint, and the pins of the CA, that a run fell back
// on. Once someone publishes anything else they no longer match, and so say nothing.
const (
	defaultEndpointAnnotation = "karmada-bootstrap/default-endpoint"
	defaultCAAnnotation       = "karmada-bootstrap/default-ca"
)

// maxAnnotated keeps annotations well within their 256 KiB, of which kubectl apply takes a share.
const maxAnnotated = 32 << 10

// annotate notes on next where the parts of want came from. changed is true if the content is being written.
func (d *decision) annotate(next *corev1.ConfigMap, want Info, changed bool) {
	notes := map[string]string{}
	maps.Copy(notes, next.Annotations)
	set := func(key, value string, keep bool) {
		if delete(notes, key); keep && len(value) <= maxAnnotated {
			notes[key] = value
		}
	}

	named := d.Chosen.Server != ""
	if named || d.ResetEndpoint {
		set(choices.EndpointAnnotation, want.Server, named && d.annotates)
	}
	if chosen := d.chosen.Server != ""; chosen || want.Server != d.published.Server || d.ResetEndpoint {
		set(defaultEndpointAnnotation, want.Server, !chosen)
	}
	named, replaced := len(d.Chosen.CA) > 0, !sameCA(want.CA, d.published.CA)
	chosen := len(d.chosen.CA) > 0
	if named || !chosen && (replaced || d.ResetCA) {
		set(choices.CAAnnotation, string(want.CA), named && d.annotates)
	}
	if chosen || replaced || d.ResetCA {
		set(defaultCAAnnotation, pinsOf(want.CA), !chosen)
	}

	if maps.Equal(notes, next.Annotations) || !changed && d.adopts() {
		return
	}
	next.Annotations = notes
}

// adopts reports whether content that is right can be left unwritten: nothing that
// a later run would read says anything else.
func (d *decision) adopts() bool {
	for _, key := range []string{choices.EndpointAnnotation, choices.CAAnnotation, defaultEndpointAnnotation, defaultCAAnnotation} {
		if d.live.Annotations[key] != "" {
			return false
		}
	}
	recordIsSilent := d.recorded[choices.Endpoint] == "" && d.recorded[choices.CA] == ""
	return !d.ResetEndpoint && !d.ResetCA && (!d.annotates || recordIsSilent)
}
