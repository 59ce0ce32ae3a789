package memserver

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
)

var protobufCodec = protobuf.NewSerializer(scheme.Scheme, scheme.Scheme)

func marshal(obj runtime.Object) []byte { return must(json.Marshal(obj)) }

func unmarshal(data []byte, into runtime.Object) error { return utiljson.Unmarshal(data, into) }

func decode(body []byte, into runtime.Object) error {
	if !bytes.HasPrefix(body, []byte("k8s\x00")) {
		return unmarshal(body, into)
	}
	decoded, _, err := protobufCodec.Decode(body, nil, into)
	if err == nil && decoded != into {
		return errors.New("the object is of another kind than the URL")
	}
	return err
}

// format is how a client asked to be answered.
type format struct{ protobuf, metadataOnly bool }

// negotiate answers in protobuf when the client prefers it and the kind has it.
func negotiate(req *http.Request, r *resource) format {
	preferred, _, _ := strings.Cut(req.Header.Get("Accept"), ",")
	return format{
		protobuf:     strings.HasPrefix(preferred, runtime.ContentTypeProtobuf) && r.typed,
		metadataOnly: strings.Contains(preferred, "as=PartialObjectMetadata"),
	}
}

func (f format) contentType() string {
	if f.protobuf {
		return runtime.ContentTypeProtobuf
	}
	return runtime.ContentTypeJSON
}

func (f format) encode(obj runtime.Object) []byte {
	if f.metadataOnly {
		obj = metadataOf(obj)
	}
	if obj.GetObjectKind().GroupVersionKind().Empty() {
		if kinds, _, err := scheme.Scheme.ObjectKinds(obj); err == nil {
			// The object may be a reactor's own.
			obj = obj.DeepCopyObject()
			obj.GetObjectKind().SetGroupVersionKind(kinds[0])
		}
	}
	if f.protobuf {
		return must(runtime.Encode(protobufCodec, obj))
	}
	return marshal(obj)
}

func metadataOf(obj runtime.Object) runtime.Object {
	if single, ok := obj.(object); ok {
		partial := meta.AsPartialObjectMetadata(single)
		partial.SetGroupVersionKind(metav1.SchemeGroupVersion.WithKind("PartialObjectMetadata"))
		return partial
	}
	if !meta.IsListType(obj) {
		return obj
	}
	header := obj.(metav1.ListInterface)
	list := &metav1.PartialObjectMetadataList{ListMeta: metav1.ListMeta{ResourceVersion: header.GetResourceVersion(), Continue: header.GetContinue()}}
	list.SetGroupVersionKind(metav1.SchemeGroupVersion.WithKind("PartialObjectMetadataList"))
	for _, item := range must(meta.ExtractList(obj)) {
		list.Items = append(list.Items, *metadataOf(item).(*metav1.PartialObjectMetadata))
	}
	return list
}

func (f format) write(w http.ResponseWriter, code int, obj runtime.Object) {
	w.Header().Set("Content-Type", f.contentType())
	w.WriteHeader(code)
	_, _ = w.Write(f.encode(obj))
}

// writeEvent ignores a failure, after which the request's context ends the watch.
func (f format) writeEvent(w http.ResponseWriter, kind watch.EventType, obj runtime.Object) {
	frame := &metav1.WatchEvent{Type: string(kind), Object: runtime.RawExtension{Raw: f.encode(obj)}}
	if f.protobuf {
		_, _ = protobuf.LengthDelimitedFramer.NewFrameWriter(w).Write(must(frame.Marshal()))
	} else {
		_, _ = w.Write(append(marshal(frame), '\n'))
	}
}

// writeError sends no Retry-After, on which client-go would sleep.
func writeError(w http.ResponseWriter, err error) {
	var known apierrors.APIStatus
	if !errors.As(err, &known) {
		known = apierrors.NewInternalError(err)
	}
	status := known.Status()
	status.Status, status.Code = metav1.StatusFailure, cmp.Or(status.Code, http.StatusInternalServerError)
	format{}.write(w, int(status.Code), &status)
}
