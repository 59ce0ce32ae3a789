package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
)

// exam is one pass: the options, and the facts that several checks need.
type exam struct {
	Options
	// admin is nil when only a member's view is to be had.
	admin kubernetes.Interface

	clusterInfo, anonymousRead fact[*corev1.ConfigMap]
	tokens                     fact[[]tokens.Stored]
	generator                  fact[rbac.GeneratorOptions]
	agents                     fact[[]rbac.AgentStatus]
	contact                    fact[contact]
}

// fact is read once, by the first check that asks. All checks share one deadline.
type fact[T any] func(context.Context) (T, error)

func once[T any](read fact[T]) fact[T] {
	var (
		first sync.Once
		value T
		err   error
	)
	return func(ctx context.Context) (T, error) {
		first.Do(func() { value, err = read(ctx) })
		return value, err
	}
}

func newExam(opts Options) (*exam, error) {
	e := &exam{Options: opts}
	if err := e.normalize(); err != nil {
		return nil, err
	}
	e.contact = once(e.dial)
	e.anonymousRead = once(func(ctx context.Context) (*corev1.ConfigMap, error) {
		config := e.anonymousConfig()
		if e.Admin == nil {
			if _, err := e.contact(ctx); err != nil {
				return nil, skipped("the endpoint cannot be reached")
			}
			// As a member does first. Nothing secret is sent, and other checks judge the certificate.
			config.Insecure = true
		}
		client, err := kubernetes.NewForConfig(config)
		if err != nil {
			return nil, err
		}
		return clusterinfo.Get(ctx, client)
	})
	if e.clusterInfo = e.anonymousRead; e.Admin == nil {
		return e, nil
	}

	config := rest.CopyConfig(e.Admin)
	config.QPS, config.RateLimiter = -1, nil
	admin, err := kubernetes.NewForConfig(config)
	e.admin = admin
	e.clusterInfo, e.tokens = withClient(admin, clusterinfo.Get), withClient(admin, tokens.List)
	e.generator, e.agents = withClient(admin, rbac.RecordedGenerator), withClient(admin, rbac.ListAgents)
	return e, err
}

func withClient[T any](client kubernetes.Interface, read func(context.Context, kubernetes.Interface) (T, error)) fact[T] {
	return once(func(ctx context.Context) (T, error) { return read(ctx, client) })
}

func (e *exam) normalize() error {
	var problems []error
	note := func(err error) { problems = append(problems, err) }
	var err error
	if e.Endpoint != "" {
		e.Endpoint, err = clusterinfo.ParseEndpoint(e.Endpoint)
		note(err)
	}
	e.Pins, err = clusterinfo.ParsePins(e.Pins...)
	note(err)
	if len(e.CA) > 0 {
		info, err := clusterinfo.Info{Server: "unused.invalid", CA: e.CA}.Normalize()
		e.CA = info.CA
		note(err)
	}
	if e.ClusterName != "" {
		note(rbac.ValidateClusterName(e.ClusterName))
	}
	if e.Timeout = cmp.Or(e.Timeout, defaultTimeout); e.Timeout < 0 {
		note(fmt.Errorf("timeout: %s is negative", e.Timeout))
	}
	if e.Proxy == nil {
		e.Proxy = http.ProxyFromEnvironment
	}
	switch {
	case e.Admin != nil:
	case e.Endpoint == "" || e.Token.IsZero():
		note(errors.New("give an admin's kubeconfig, or an endpoint and a token"))
	case e.Probe || e.ClusterName != "":
		note(errors.New("a probe and a cluster name need an admin's kubeconfig"))
	}
	return errors.Join(problems...)
}

// anonymousConfig goes the admin's way to the server if there is one, so that a
// wrong endpoint hides nothing about the server itself.
func (e *exam) anonymousConfig() *rest.Config {
	if e.Admin == nil {
		return &rest.Config{Host: e.Endpoint, Proxy: e.Proxy, QPS: -1}
	}
	config := rest.AnonymousClientConfig(e.Admin)
	config.QPS, config.RateLimiter = -1, nil
	return config
}

// published returns as much of cluster-info as can be read.
func (e *exam) published(ctx context.Context) (clusterinfo.Info, error) {
	configMap, err := e.clusterInfo(ctx)
	if apierrors.IsNotFound(err) || e.admin == nil && isRefusal(err) {
		return clusterinfo.Info{}, skipped("cluster-info cannot be read")
	}
	if err != nil {
		return clusterinfo.Info{}, err
	}
	// What is wrong with it is for checkClusterInfo to say.
	info, _ := clusterinfo.FromConfigMap(configMap)
	return info, nil
}

func isRefusal(err error) bool { return apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) }
