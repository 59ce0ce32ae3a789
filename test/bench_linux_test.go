package test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	goruntime "runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/karmadabootstrap/karmada-bootstrap/bootstrap"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// contender is one way to do a piece of work, given a fresh client.
type contender struct {
	name string
	do   func(*tu.ControlPlane, kubernetes.Interface) error
}

// race times the contenders in turn, so that they share the machine's noise, and
// reports each one's median and its requests. before is not timed.
func race(b *testing.B, rounds int, qps float32, before func() *tu.ControlPlane, contenders ...contender) {
	times := map[string][]time.Duration{}
	for range rounds * b.N {
		for _, c := range contenders {
			cp := before()
			var traffic tu.Traffic
			config := cp.Admin()
			// With a dialer of its own, a client shares no connection.
			config.QPS, config.Dial = qps, new(net.Dialer).DialContext
			client := traffic.Client(b, config)
			goruntime.GC()
			start := time.Now()
			tu.Check(b, c.do(cp, client))
			times[c.name] = append(times[c.name], time.Since(start))
			if requests := traffic.Take(); len(requests) > 0 {
				b.ReportMetric(float64(len(requests)), c.name+"-requests")
			}
		}
	}
	b.ReportMetric(0, "ns/op")
	for name, all := range times {
		slices.Sort(all)
		b.ReportMetric(all[len(all)/2].Seconds()*1000, name+"-ms")
	}
}

const defaultLimiter, noLimiter = 0, -1

func ours(b *testing.B, tasks func(*tu.ControlPlane) []workflow.Task) contender {
	return contender{"ours", func(cp *tu.ControlPlane, client kubernetes.Interface) error {
		_, err := workflow.Run(b.Context(), client, tasks(cp))
		return err
	}}
}

func incumbent(b *testing.B, objs []workflow.Object, overwrite bool) contender {
	return contender{"standin", func(_ *tu.ControlPlane, client kubernetes.Interface) error {
		return standIn(b.Context(), client, objs, overwrite)
	}}
}

func kubectl(b *testing.B, tasks []workflow.Task) contender {
	var rendered strings.Builder
	tu.Must(workflow.Render(&rendered, tasks))(b)
	return contender{"kubectl", func(cp *tu.ControlPlane, _ kubernetes.Interface) error {
		cp.Kubectl(b, rendered.String(), "apply", "--server-side", "--force-conflicts", "-f", "-")
		return nil
	}}
}

func BenchmarkTenObjects(b *testing.B) {
	cp := tu.Start(b, tu.Options{Durable: true})
	recipe := func(cp *tu.ControlPlane) []workflow.Task { return bootstrap.Tasks(configFor(cp)) }
	// Karmada's own ten objects, with no policy, are the like of the stand-in's.
	wildcard := ours(b, func(cp *tu.ControlPlane) []workflow.Task {
		cfg := configFor(cp)
		cfg.Generator, cfg.RestrictAgents = rbac.Wildcard, new(bool)
		return bootstrap.Tasks(cfg)
	})
	wildcard.name = "wildcard"
	bare := func() *tu.ControlPlane { cp.Reset(b); return cp }
	contenders := []contender{ours(b, recipe), incumbent(b, typed(b, tu.BootstrapObjects(b, tu.AsKarmadactl, cp.Server, cp.CA.Cert)), true), kubectl(b, recipe(cp))}
	b.Run("first", func(b *testing.B) {
		race(b, 101, defaultLimiter, bare, wildcard, contenders[1])
		race(b, 9, defaultLimiter, bare, contenders[2], contenders[0])
	})
	b.Run("unchanged", func(b *testing.B) {
		// The stand-in writes the wildcard, so each contender gets the control plane as it leaves it itself.
		for _, c := range contenders {
			tu.Check(b, c.do(bare(), cp.Client))
			race(b, 5, defaultLimiter, func() *tu.ControlPlane { return cp }, c)
		}
	})
}

func agents(names ...string) func(*tu.ControlPlane) []workflow.Task {
	return func(*tu.ControlPlane) []workflow.Task {
		return []workflow.Task{rbac.Agents(rbac.AgentOptions{}, names...)}
	}
}

func agentObjects(b *testing.B, names ...string) (objs []workflow.Object) {
	for _, name := range names {
		objs = append(objs, typed(b, tu.AgentObjects(b, name))...)
	}
	return objs
}

func BenchmarkThousandAgents(b *testing.B) {
	names := memberNames(1000)
	objs := agentObjects(b, names...)
	us, them, apply := ours(b, agents(names...)), incumbent(b, objs, false), kubectl(b, agents(names...)(nil))
	// The server's limit: the same 7,001 creates, 64 at a time, with no read and no comparison.
	ceiling := contender{"ceiling", func(_ *tu.ControlPlane, client kubernetes.Interface) error {
		return blindCreates(b, client, tu.Must(agents(names...)(nil)[0].Objects())(b))
	}}

	var cp *tu.ControlPlane
	fresh := func() *tu.ControlPlane {
		if cp != nil {
			cp.Stop()
		}
		cp = tu.Start(b, tu.Options{Durable: true})
		return cp
	}
	same := func() *tu.ControlPlane { return cp }
	b.Run("first", func(b *testing.B) {
		race(b, 1, noLimiter, fresh, apply)
		race(b, 3, noLimiter, fresh, them, ceiling, us)
	})
	if cp == nil {
		tu.Check(b, us.do(fresh(), cp.Client))
	}
	b.Run("unchanged", func(b *testing.B) {
		race(b, 1, noLimiter, same, them)
		race(b, 9, noLimiter, same, us)
		race(b, 1, noLimiter, same, apply)
	})
	b.Run("one drifted", func(b *testing.B) {
		race(b, 9, noLimiter, func() *tu.ControlPlane {
			cp.Patch(b, tu.Named("Role", "karmada-es-member-500", "system:karmada:member-500:agent-work"), "rules: []")
			return cp
		}, us)
	})
	b.Run("one agent", func(b *testing.B) {
		race(b, 9, noLimiter, same, ours(b, agents("member-7")), incumbent(b, agentObjects(b, "member-7"), false), kubectl(b, agents("member-7")(nil)))
	})
}

func blindCreates(b *testing.B, client kubernetes.Interface, objs []workflow.Object) error {
	for _, namespaces := range []bool{true, false} {
		var creates errgroup.Group
		creates.SetLimit(64)
		for _, obj := range objs {
			if _, isNamespace := obj.(*corev1.Namespace); isNamespace == namespaces {
				creates.Go(func() error { return standIn(b.Context(), client, []workflow.Object{obj}, false) })
			}
		}
		if err := creates.Wait(); err != nil {
			return err
		}
	}
	return nil
}

// BenchmarkScale runs the command, whose memory can be told from the benchmark's.
func BenchmarkScale(b *testing.B) {
	var (
		contenders []contender
		cp         *tu.ControlPlane
	)
	for _, n := range []int{1000, 10000} {
		cp = tu.Start(b, tu.Options{Durable: true})
		args := []string{"agent", "add", "--kubeconfig", cp.Kubeconfig, "--from-file", tu.File(b, "names", strings.Join(memberNames(n), "\n"))}
		tu.Run(b, "", program(b), args...)
		peak := 0.0
		contenders = append(contenders, contender{fmt.Sprint(n), func(*tu.ControlPlane, kubernetes.Interface) error {
			used, err := peakMB(exec.CommandContext(b.Context(), program(b), args...))
			peak = max(peak, used)
			b.ReportMetric(peak, fmt.Sprint(n, "-peak-MB"))
			return err
		}})
	}
	race(b, 21, noLimiter, func() *tu.ControlPlane { return cp }, contenders...)
}

// peakMB runs cmd and samples its high-water mark. The figure in its rusage
// would start from that of the process which forked it.
func peakMB(cmd *exec.Cmd) (float64, error) {
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	done := make(chan error)
	go func() { done <- cmd.Wait() }()
	for kiB := 0.0; ; {
		select {
		case err := <-done:
			return kiB * 1024 / 1e6, err
		case <-time.After(10 * time.Millisecond):
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
			if sample, err := strconv.ParseFloat(tu.Flag(string(status), "VmHWM:"), 64); err == nil {
				kiB = sample
			}
		}
	}
}
