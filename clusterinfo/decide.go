package clusterinfo

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/choices"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/route"
)

// decision works out what to publish, from what is named, recorded and published.
type decision struct {
	publication
	probe    probe
	recorded choices.Values

	// live is empty if there is no cluster-info. published is as much of it as can be read.
	live      *corev1.ConfigMap
	published Info
	// chosen is what this run or an earlier one named.
	chosen   Info
	warnings []string
}

func (d *decision) decide() (Info, error) {
	if err := d.choose(); err != nil {
		return Info{}, err
	}
	want := d.chosen
	if want.Server == "" {
		want.Server = d.endpoint()
	}
	var endpointErr, caErr error
	if want.Server == "" {
		endpointErr = ErrNoEndpoint
	}
	if len(want.CA) == 0 {
		want.CA, caErr = d.ca(want.Server)
	}
	if own := d.Default.CA; len(d.Chosen.CA) == 0 && len(own) > 0 && caErr == nil && !sameCA(own, want.CA) {
		d.warnings = append(d.warnings, fmt.Sprintf("cluster-info keeps the CA %s, which differs from this run's own, %s", pinsOf(want.CA), pinsOf(own)))
	}
	return want, errors.Join(endpointErr, caErr)
}

func (d *decision) choose() (err error) {
	endpoint, ca := choices.Chosen(d.recorded, d.live)
	if d.insistsOnCA && d.recorded[choices.CA] == "" || d.ResetCA {
		ca = ""
	}
	if d.ResetEndpoint {
		endpoint = ""
	}
	if d.chosen, err = (Info{Server: cmp.Or(d.Chosen.Server, endpoint), CA: []byte(cmp.Or(string(d.Chosen.CA), ca))}).normalizeSet(); err != nil {
		return fmt.Errorf("a recorded choice is damaged, so name it again or reset it: %w", err)
	}
	return nil
}

// endpoint is for a control plane where none is chosen.
func (d *decision) endpoint() string {
	own, published := d.Default.Server, d.published.Server
	if own == "" || published == "" || d.ResetEndpoint || own == published {
		return cmp.Or(own, published)
	}
	ownScope, publishedScope := route.Route{Endpoint: own}.Scope(), route.Route{Endpoint: published}.Scope()
	if publishedScope == route.InCluster {
		return own
	}
	// Either no run of ours fell back on it, so someone named it; or no member outside could use the new one.
	if d.live.Annotations[defaultEndpointAnnotation] != published || ownScope == route.InCluster {
		return published
	}
	// An admin behind a port-forward or a gateway has a way to the server that
	// members do not. It is no reason to drop one that works.
	ca := d.chosen.CA
	if len(ca) == 0 {
		ca = d.published.CA
	}
	local := ownScope == route.Loopback && publishedScope != route.Loopback
	otherCA := len(d.Chosen.CA) == 0 && !holdsCA(ca, d.Default.CA) && !holdsCA(d.Default.CA, ca)
	if works, _ := d.probe.verifiesIf(local || otherCA, published, ca); works {
		return published
	}
	if local {
		d.warnings = append(d.warnings, fmt.Sprintf("%s, which does not answer here, gives way to %s, %s address; name the endpoint if members need another", published, own, ownScope))
	}
	return own
}

// ca is for a control plane where none is chosen.
func (d *decision) ca(server string) ([]byte, error) {
	own, published := d.Default.CA, d.published.CA
	switch {
	case len(own) == 0 && len(published) == 0:
		return nil, ErrNoCA
	case len(own) == 0:
		return published, nil
	case len(published) == 0 || d.ResetCA:
		return own, d.checkFirstCA(server)
	case holdsCA(own, published):
		return own, nil
	}

	ownWorks, seen := d.probe.verifiesIf(true, server, own)
	publishedWorks, _ := d.probe.verifiesIf(true, server, published)
	if !seen {
		// The client has just used its own pair, and a bundle that holds that CA works too.
		ownWorks = d.insistsOnCA || server == d.Default.Server
		publishedWorks = ownWorks && holdsCA(published, own)
	}
	wasDefault := d.live.Annotations[defaultCAAnnotation] == pinsOf(published)
	if d.insistsOnCA && (ownWorks || !publishedWorks) || ownWorks && (wasDefault || !publishedWorks) {
		return own, nil
	}
	return published, nil
}

// checkFirstCA is for a CA that replaces none. A client that takes another way than members may have a gateway's.
func (d *decision) checkFirstCA(server string) error {
	elsewhere := server != "" && server != d.Default.Server
	switch works, seen := d.probe.verifiesIf(elsewhere, server, d.Default.CA); {
	case !elsewhere || works:
	case d.Default.Server == "":
		return fmt.Errorf("%w, and the client's own is a gateway's that is not seen to verify %s", ErrNoCA, server)
	case seen:
		d.warnings = append(d.warnings, "the CA that is published does not verify "+server+"; name the one that does")
	}
	return nil
}

func pinsOf(ca []byte) string {
	// A CA that does not parse has no pins to show.
	pins, _ := Info{CA: ca}.Pins()
	return strings.Join(pins, ",")
}
