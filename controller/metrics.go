package controller

import (
	"cmp"
	"errors"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

const (
	metricPrefix = "karmada_bootstrap_"
	planeLabel   = "control_plane"

	approved, denied = "approved", "denied"
)

// The metrics are global because the registry that a manager serves is.
var (
	passCount = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: metricPrefix + "passes_total", Help: "Passes over a control plane, by kind and result.",
	}, []string{planeLabel, "pass", "result"})
	repairs = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: metricPrefix + "repairs_total", Help: "Bootstrap objects that were created, updated or deleted.",
	}, []string{planeLabel})
	decisions = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: metricPrefix + "decisions_total", Help: "CSRs of invitations that were approved or denied.",
	}, []string{planeLabel, "decision"})
	readiness = prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: metricPrefix + "ready", Help: "1 if the last pass over the bootstrap objects succeeded.",
	}, []string{planeLabel})
	nearestExpiry = prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: metricPrefix + "nearest_expiry_timestamp_seconds", Help: "When the first recorded agent certificate, or the first published CA, expires.",
	}, []string{planeLabel, "certificate"})
)

var registerMetrics = sync.OnceFunc(func() {
	metrics.Registry.MustRegister(passCount, repairs, decisions, readiness, nearestExpiry, &fleets)
})

// begin makes the series that an alert would look for, so that their first rise shows.
func (r reporter) begin() {
	readiness.WithLabelValues(r.id).Set(0)
	repairs.WithLabelValues(r.id)
	decisions.WithLabelValues(r.id, approved)
	decisions.WithLabelValues(r.id, denied)
}

// end drops the series of a control plane that is no longer served.
func (r reporter) end() {
	for _, vec := range []*prometheus.MetricVec{passCount.MetricVec, repairs.MetricVec, decisions.MetricVec, readiness.MetricVec, nearestExpiry.MetricVec} {
		vec.DeletePartialMatch(prometheus.Labels{planeLabel: r.id})
	}
}

// expires publishes the first of the expiries, which are Unix times.
func (r reporter) expires(certificate string, expiries []int64) {
	if len(expiries) == 0 {
		nearestExpiry.DeleteLabelValues(r.id, certificate)
		return
	}
	nearestExpiry.WithLabelValues(r.id, certificate).Set(float64(slices.Min(expiries)))
}

// requestCount is controller-runtime's counter of requests, which it does not export. Registering its twin returns it.
var requestCount = sync.OnceValue(func() *prometheus.CounterVec {
	twin := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "rest_client_requests_total", Help: "Number of HTTP requests, partitioned by status code, method, and host.",
	}, []string{"code", "method", "host"})
	var registered prometheus.AlreadyRegisteredError
	errors.As(metrics.Registry.Register(twin), &registered)
	original, _ := registered.ExistingCollector.(*prometheus.CounterVec)
	return cmp.Or(original, twin)
})

// forgetRequests drops the series of a server that is no longer used.
func forgetRequests(host string) { requestCount().DeletePartialMatch(prometheus.Labels{"host": host}) }
