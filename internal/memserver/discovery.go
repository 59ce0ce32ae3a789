package memserver

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
)

// servePath answers health checks, the version and discovery.
func (s *Server) servePath(w http.ResponseWriter, path string) error {
	var body []byte
	switch path = strings.TrimSuffix(path, "/"); path {
	case "/healthz", "/livez", "/readyz":
		body = []byte("ok")
	case "/version":
		body = must(json.Marshal(version.Info{Major: "1", Minor: "35", GitVersion: "v1.35.0"}))
	default:
		document := s.discover(path)
		if document == nil {
			return errNotServed
		}
		body = format{}.encode(document)
	}
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	w.WriteHeader(http.StatusOK)
	_, _ = w.Write(body)
	return nil
}

func (s *Server) discover(path string) runtime.Object {
	s.mu.Lock()
	defer s.mu.Unlock()
	lists := map[schema.GroupVersion]*metav1.APIResourceList{}
	for _, r := range s.resources {
		gv := r.GroupVersion()
		if lists[gv] == nil {
			lists[gv] = &metav1.APIResourceList{GroupVersion: gv.String()}
		}
		subresources := append(r.subresources(), "")
		if r.Group == karmada.ClusterGroup {
			// It is not served, but the library knows karmada-aggregated-apiserver by it.
			subresources = append(subresources, "proxy")
		}
		for _, subresource := range subresources {
			lists[gv].APIResources = append(lists[gv].APIResources, metav1.APIResource{
				Name: strings.TrimSuffix(r.Resource+"/"+subresource, "/"), Kind: r.kind, Namespaced: r.namespaced, Verbs: r.verbs(subresource),
			})
		}
	}
	groups := map[string]metav1.APIGroup{}
	for gv, list := range lists {
		if path == "/apis/"+gv.String() && gv.Group != "" || path == "/api/"+gv.String() && gv.Group == "" {
			slices.SortFunc(list.APIResources, func(a, b metav1.APIResource) int { return strings.Compare(a.Name, b.Name) })
			return list
		}
		if versions := groups[gv.Group].Versions; gv.Group != "" {
			versions = append(versions, metav1.GroupVersionForDiscovery{GroupVersion: gv.String(), Version: gv.Version})
			slices.SortFunc(versions, func(a, b metav1.GroupVersionForDiscovery) int {
				return version.CompareKubeAwareVersionStrings(b.Version, a.Version)
			})
			groups[gv.Group] = metav1.APIGroup{Name: gv.Group, Versions: versions, PreferredVersion: versions[0]}
		}
	}
	if group, found := groups[strings.TrimPrefix(path, "/apis/")]; found {
		return &group
	}
	switch path {
	case "/api":
		return &metav1.APIVersions{Versions: []string{"v1"}}
	case "/apis":
		return &metav1.APIGroupList{Groups: slices.SortedFunc(maps.Values(groups), func(a, b metav1.APIGroup) int { return strings.Compare(a.Name, b.Name) })}
	}
	return nil
}
