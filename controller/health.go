package controller

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/clusters"
	"github.com/karmadabootstrap/karmada-bootstrap/internal/karmada"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// health is what the metrics say of one control plane's pull-mode members, by name.
type health struct {
	mu                   sync.Mutex
	ready                map[string]bool
	heartbeats, expiries map[string]time.Time
}

func newHealth() *health {
	return &health{ready: map[string]bool{}, heartbeats: map[string]time.Time{}}
}

var (
	clusterResources = schema.GroupVersionResource{Group: karmada.ClusterGroup, Version: "v1alpha1", Resource: "clusters"}
	heartbeatLeases  = workflow.Ref{Group: coordinationv1.GroupName, Resource: "leases", Namespace: karmada.ClusterNamespace}
)

func (k *keeper) clusterSource() source {
	changed := func(kind watch.EventType, obj metav1.Object) {
		var cluster clusters.Cluster
		if obj, ok := obj.(*unstructured.Unstructured); ok {
			// A Cluster that does not decode counts as one that is gone.
			_ = runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &cluster)
		}
		if k.health.setCluster(kind, &cluster) {
			k.notify(cluster.Name)
		}
	}
	return source{ref: clusters.Ref(""), watch: k.dynamic.Resource(clusterResources).Watch, changed: changed}
}

// setCluster reports whether the Cluster has come, gone, or changed its readiness.
func (h *health) setCluster(kind watch.EventType, cluster *clusters.Cluster) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	was, known := h.ready[cluster.Name]
	switch {
	case kind == "":
		// A new watch tells of every Cluster again.
		clear(h.ready)
		return false
	case kind == watch.Deleted || cluster.Spec.SyncMode != karmada.PullMode:
		delete(h.ready, cluster.Name)
		return known
	}
	h.ready[cluster.Name] = cluster.IsReady()
	return !known || was != cluster.IsReady()
}

func (k *keeper) heartbeatSource() source {
	changed := func(kind watch.EventType, obj metav1.Object) {
		h := k.health
		h.mu.Lock()
		defer h.mu.Unlock()
		switch lease, ok := obj.(*coordinationv1.Lease); {
		case !ok:
			clear(h.heartbeats)
		case kind == watch.Deleted || lease.Spec.RenewTime == nil:
			delete(h.heartbeats, lease.Name)
		default:
			h.heartbeats[lease.Name] = lease.Spec.RenewTime.Time
		}
	}
	return source{ref: heartbeatLeases, watch: k.CoordinationV1().Leases(heartbeatLeases.Namespace).Watch, changed: changed}
}

func (h *health) setExpiries(expiries map[string]time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.expiries = expiries
}

func memberMetric(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(metricPrefix+"member_"+name, help, []string{planeLabel, "member"}, nil)
}

var (
	memberReady     = memberMetric("ready", "1 if the Cluster of a pull-mode member is Ready.")
	memberHeartbeat = memberMetric("heartbeat_age_seconds", "Time since the agent's last heartbeat, by the member's clock.")
	memberExpiry    = memberMetric("certificate_expiry_timestamp_seconds", "When the last certificate that was seen for the agent expires.")

	// fleets holds the health of each control plane that is served, by its label.
	fleets healthCollector
)

// healthCollector works the metrics out when they are scraped, since an age changes without any event.
type healthCollector struct{ sync.Map }

func (*healthCollector) Describe(descriptions chan<- *prometheus.Desc) {
	for _, description := range []*prometheus.Desc{memberReady, memberHeartbeat, memberExpiry} {
		descriptions <- description
	}
}

func (c *healthCollector) Collect(metrics chan<- prometheus.Metric) {
	for plane, h := range c.Range {
		h.(*health).collect(func(description *prometheus.Desc, member string, value float64) {
			metrics <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, value, plane.(string), member)
		})
	}
}

func (h *health) collect(emit func(description *prometheus.Desc, member string, value float64)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for name, ready := range h.ready {
		value := 0.0
		if ready {
			value = 1
		}
		emit(memberReady, name, value)
		if at, beats := h.heartbeats[name]; beats {
			emit(memberHeartbeat, name, max(0, time.Since(at).Seconds()))
		}
		if notAfter, seen := h.expiries[name]; seen {
			emit(memberExpiry, name, float64(notAfter.Unix()))
		}
	}
}
