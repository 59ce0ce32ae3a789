package memserver

import (
	"cmp"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// maxBody is the API server's limit.
const maxBody = 3 << 20

type request struct {
	user user
	verb string
	// path is set, in place of all that follows, for a request that is not for a resource.
	path string

	// resource has only its names if the server does not serve it.
	resource                     *resource
	namespace, name, subresource string

	object    object
	patch     []byte
	patchType types.PatchType
	// fieldManager is what the request names, and program stands in for it otherwise.
	fieldManager, program string
	force, dryRun         bool
	// matches is the test for the namespace and the selectors.
	matches       func(object) bool
	listOptions   metav1.ListOptions
	deleteOptions metav1.DeleteOptions
}

// parse reads the method and the URL.
func (s *Server) parse(req *http.Request) (*request, error) {
	var gv schema.GroupVersion
	parts := strings.Split(strings.Trim(req.URL.Path, "/"), "/")
	switch {
	case parts[0] == "api" && len(parts) > 2:
		gv, parts = schema.GroupVersion{Version: parts[1]}, parts[2:]
	case parts[0] == "apis" && len(parts) > 3:
		gv, parts = schema.GroupVersion{Group: parts[1], Version: parts[2]}, parts[3:]
	default:
		return &request{verb: strings.ToLower(req.Method), path: cmp.Or(req.URL.Path, "/")}, nil
	}
	query := req.URL.Query()
	r := &request{fieldManager: query.Get("fieldManager"), force: query.Get("force") == "true", dryRun: query.Has("dryRun")}
	r.program, _, _ = strings.Cut(req.UserAgent(), "/")
	if parts[0] == namespaces.Resource && len(parts) > 2 && parts[2] != "status" && parts[2] != "finalize" {
		r.namespace, parts = parts[1], parts[2:]
	}
	parts = append(parts, "", "")
	gvr := gv.WithResource(parts[0])
	r.resource, r.name, r.subresource = cmp.Or(s.resources[gvr], &resource{GroupVersionResource: gvr}), parts[1], parts[2]

	if err := metav1.Convert_url_Values_To_v1_ListOptions(&query, &r.listOptions, nil); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	switch r.verb = verbs[req.Method]; {
	case r.verb == "get" && r.name == "" && r.listOptions.Watch:
		r.verb = "watch"
	case r.verb == "get" && r.name == "":
		r.verb = "list"
	case r.verb == "delete" && r.name == "":
		r.verb = "deletecollection"
	}
	return r, nil
}

var verbs = map[string]string{http.MethodGet: "get", http.MethodPost: "create", http.MethodPut: "update", http.MethodPatch: "patch", http.MethodDelete: "delete"}

func (r *request) served() bool {
	return r.resource.kind != "" && (r.resource.namespaced || r.namespace == "")
}

func (r *request) readBody(req *http.Request) error {
	if req.Body == nil {
		req.Body = http.NoBody
	}
	body, err := io.ReadAll(io.LimitReader(req.Body, maxBody+1))
	switch {
	case err != nil:
	case len(body) > maxBody:
		return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("limit is %d", maxBody))
	case r.verb == "patch":
		contentType, _, _ := mime.ParseMediaType(req.Header.Get("Content-Type"))
		r.patch, r.patchType = body, types.PatchType(contentType)
	case r.verb == "create" || r.verb == "update":
		r.object = r.resource.newObject()
		err = decode(body, r.object)
	case len(body) > 0:
		err = decode(body, &r.deleteOptions)
		r.dryRun = r.dryRun || len(r.deleteOptions.DryRun) > 0
	}
	if err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	return nil
}

// place gives an object the kind and the namespace of the URL, and refuses one that has others, or another name.
func (r *request) place(obj object) error {
	if kind := obj.GetObjectKind().GroupVersionKind(); !kind.Empty() && kind != r.resource.gvk() {
		return apierrors.NewBadRequest(fmt.Sprintf("the object is a %s, and the URL is for %s", kind, r.resource.gvk()))
	}
	if r.resource.namespaced && obj.GetNamespace() != "" && obj.GetNamespace() != r.namespace {
		return apierrors.NewBadRequest("the namespace of the object does not match the namespace of the request")
	}
	if r.name != "" && obj.GetName() != r.name {
		return apierrors.NewBadRequest(fmt.Sprintf("the object is named %q, and the URL names %q", obj.GetName(), r.name))
	}
	obj.GetObjectKind().SetGroupVersionKind(r.resource.gvk())
	obj.SetNamespace(r.namespace)
	return nil
}

func (r *request) attributes() authorizationv1.ResourceAttributes {
	a := authorizationv1.ResourceAttributes{
		Verb: r.verb, Group: r.resource.Group, Resource: r.resource.Resource, Subresource: r.subresource, Namespace: r.namespace, Name: r.name,
	}
	if r.resource.GroupResource() == namespaces {
		a.Namespace = r.name
	}
	// A right to list or watch one name needs a selector for that name.
	if selector, err := fields.ParseSelector(r.listOptions.FieldSelector); err == nil && (r.verb == "list" || r.verb == "watch") {
		a.Name, _ = selector.RequiresExactMatch(metav1.ObjectNameField)
	}
	return a
}
