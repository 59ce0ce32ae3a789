package invite_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/invite"
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

// asCommand returns a client like the command's, which speaks protobuf.
func asCommand(b *testing.B, traffic *tu.Traffic, config *rest.Config) kubernetes.Interface {
	config = rest.CopyConfig(config)
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeProtobuf, runtime.ContentTypeProtobuf+","+runtime.ContentTypeJSON
	return traffic.Client(b, config)
}

// fresh runs fn on a control plane of its own.
func fresh(b *testing.B, fn func(plane)) {
	cp := tu.Start(b, tu.Options{Durable: true})
	defer cp.Stop()
	p := onServer(b, cp, rbac.None)
	// The first signature shows that kube-controller-manager has started.
	p.invite("warm-up")
	fn(p)
}

func BenchmarkThousandInvitations(b *testing.B) {
	names := numbered(1000)
	var (
		adding, inviting time.Duration
		lists            int
	)
	for range b.N {
		fresh(b, func(p plane) {
			client, start := asCommand(b, &tu.Traffic{}, p.admin), time.Now()
			tu.Must(workflow.Run(b.Context(), client, []workflow.Task{rbac.Agents(rbac.AgentOptions{}, names...)}))(b)
			adding += time.Since(start)
		})
		fresh(b, func(p plane) {
			var traffic tu.Traffic
			client, start := asCommand(b, &traffic, p.admin), time.Now()
			tu.Must(createAll(b.Context(), client, invite.Options{}, names))(b)
			inviting, lists = inviting+time.Since(start), traffic.Take().Count("list")
		})
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(adding.Seconds()/float64(b.N), "add-s")
	b.ReportMetric(inviting.Seconds()/float64(b.N), "invite-s")
	b.ReportMetric(float64(inviting)/float64(adding), "ratio")
	b.ReportMetric(float64(lists), "lists")
}

// The clock starts with the approver, which has yet to list the flood.
func BenchmarkJoinBehindAFlood(b *testing.B) {
	var waited time.Duration
	for range b.N {
		fresh(b, func(p plane) {
			noisy, quiet := p.invite("noisy"), p.invite("quiet")
			p.flood(noisy, 5000)
			ctx, stop := context.WithCancel(b.Context())
			var approver sync.WaitGroup
			client, start := asCommand(b, &tu.Traffic{}, p.admin), time.Now()
			approver.Go(func() { _ = invite.Approver{}.Run(ctx, client) })
			tu.Must(joinWith(b, quiet.Command))(b)
			waited += time.Since(start)
			stop()
			approver.Wait()
		})
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(waited.Seconds()/float64(b.N), "join-s")
}

// kube-controller-manager bounds the time, since its signer writes 20 certificates a second.
func BenchmarkThousandMembersJoin(b *testing.B) {
	names := numbered(1000)
	var (
		took     time.Duration
		requests int
	)
	for range b.N {
		fresh(b, func(p plane) {
			invitations := tu.Must(createAll(b.Context(), p.client, invite.Options{}, names))(b)
			ctx, stop := context.WithCancel(b.Context())
			var (
				traffic  tu.Traffic
				approver sync.WaitGroup
				joins    errgroup.Group
			)
			client, start := asCommand(b, &traffic, p.admin), time.Now()
			approver.Go(func() { _ = invite.Approver{}.Run(ctx, client) })
			joins.SetLimit(32)
			for _, invitation := range invitations {
				joins.Go(func() error {
					_, err := joinWith(b, invitation.Command)
					return err
				})
			}
			tu.Check(b, joins.Wait())
			took += time.Since(start)
			p.awaitRecords(names, anyCertificate)
			stop()
			approver.Wait()
			requests = len(traffic.Take())
		})
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(took.Seconds()/float64(b.N), "all-s")
	b.ReportMetric(float64(requests)/float64(len(names)), "requests/member")
}
