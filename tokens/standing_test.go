package tokens_test

import (
	"context"
	"errors"
	mathrand "math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/kubernetes"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func pass(t *testing.T, client kubernetes.Interface, s tokens.Standing) (tokens.Token, time.Time) {
	t.Helper()
	run(t, client, s.Task())
	token, renewAt, err := s.Current(t.Context(), client)
	tu.Check(t, err)
	return token, renewAt
}

func countTokens(t *testing.T, client kubernetes.Interface) int {
	return len(tu.Must(tokens.List(t.Context(), client))(t))
}

func TestLongAThousandPassesLeaveAtMostTwoTokens(t *testing.T) {
	tu.Long(t)
	passesLeaveAtMostTwoTokens(t, 1000, 35)
}

func TestPassesLeaveAtMostTwoTokens(t *testing.T) { passesLeaveAtMostTwoTokens(t, 100, 4) }

func passesLeaveAtMostTwoTokens(t *testing.T, passes, wantTokens int) {
	onEachClient(t, func(t *testing.T, b tu.Backend) {
		now, random := time.Now(), mathrand.New(mathrand.NewPCG(1, 2))
		s := tokens.Standing{Now: func() time.Time { return now }}
		seen := map[string]bool{}
		var (
			last    tokens.Token
			renewAt time.Time
		)
		for range passes {
			due := !now.Before(renewAt)
			token, next := pass(t, b.Client, s)
			tu.Equal(t, token != last, due)
			tu.Equal(t, seen[token.ID()], !due)
			if !next.After(now) || next.Sub(now) > 12*time.Hour {
				t.Fatalf("told to come back in %s", next.Sub(now))
			}
			stored := tu.Must(tokens.List(t.Context(), b.Client))(t)
			if len(stored) > 2 || slices.ContainsFunc(stored, func(s tokens.Stored) bool { return s.Expired(now) }) {
				t.Fatalf("at %s the tokens are %v", now, stored)
			}
			oldIsLeft := slices.ContainsFunc(stored, func(s tokens.Stored) bool { return s.Token == last })
			tu.Equal(t, oldIsLeft, !last.IsZero())
			seen[token.ID()], last, renewAt = true, token, next
			now = now.Add(time.Duration(random.Int64N(int64(time.Hour))))
		}
		if len(seen) < wantTokens {
			t.Fatalf("only %d tokens in %d passes", len(seen), passes)
		}
	})
}

func TestRacingReplicasSettleOnOneToken(t *testing.T) {
	tu.Concurrent(t)
	// client-go's fakes check no resourceVersion, so nothing can settle a race there.
	tu.OnEachBackend(t, func(t *testing.T, b tu.Backend) {
		for round := range 5 {
			s := tokens.Standing{Now: at(time.Now().Add(time.Duration(round) * 13 * time.Hour))}
			got := make([]tokens.Token, 12)
			var replicas errgroup.Group
			for i := range got {
				replicas.Go(func() (err error) {
					if _, err = workflow.Run(t.Context(), b.Client, []workflow.Task{s.Task()}); err == nil {
						got[i], _, err = s.Current(t.Context(), b.Client)
					}
					return err
				})
			}
			tu.Check(t, replicas.Wait())
			tu.Equal(t, len(slices.Compact(got)), 1)
			tu.Equal(t, countTokens(t, b.Client), min(round+1, 2))
		}
	})
}

func TestAFailingLaterTaskMintsNoMoreTokens(t *testing.T) {
	client := tu.NewFake()
	failing := workflow.Func("failing", func(context.Context, *workflow.Step) error { return errors.New("again") })
	for range 20 {
		_, err := workflow.Run(t.Context(), client, []workflow.Task{tokens.Standing{}.Task(), failing})
		tu.Fails(t, err, "again")
	}
	tu.Equal(t, countTokens(t, client), 1)
}

func TestADeletedTokenIsReplacedAndNeverRevived(t *testing.T) {
	onEachClient(t, func(t *testing.T, b tu.Backend) {
		s := tokens.Standing{Name: "operator"}
		first, _ := pass(t, b.Client, s)
		run(t, b.Client, tokens.Delete(first.ID()))
		_, _, err := s.Current(t.Context(), b.Client)
		tu.Equal(t, err, tokens.ErrNoCurrent, cmpopts.EquateErrors())

		second, _ := pass(t, b.Client, s)
		tu.Omits(t, second.Reveal(), first.ID()+".", first.Reveal()[7:])
		tu.Equal(t, countTokens(t, b.Client), 1)

		b.Take()
		tu.Equal(t, run(t, b.Client, s.Task()).Changed(), false)
		b.Take().Within(t, 3, 0)

		tu.Equal(t, strings.Count(tu.Must(workflow.Remove(t.Context(), b.Client, []workflow.Task{s.Task()}))(t).String(), "deleted"), 2)
		tu.Equal(t, countTokens(t, b.Client), 0)
	})
}

func TestAShorterTTLTakesEffectAtOnce(t *testing.T) {
	client := tu.NewFake()
	long, _ := pass(t, client, tokens.Standing{TTL: 1000 * time.Hour})
	short, renewAt := pass(t, client, tokens.Standing{TTL: time.Hour})
	if short == long || time.Until(renewAt) > 30*time.Minute {
		t.Fatalf("%s was followed by %s, to be replaced at %s", long, short, renewAt)
	}
	tu.Equal(t, countTokens(t, client), 1)
}

func TestADryRunOfAStandingTokenPredictsTheWrites(t *testing.T) {
	client := tu.NewFake()
	actions := func(r workflow.Report) (lines []string) {
		for _, e := range r.Entries {
			lines = append(lines, e.Kind+" "+string(e.Action))
		}
		return lines
	}
	for _, hours := range []time.Duration{0, 1, 13, 26} {
		task := tokens.Standing{Now: at(time.Now().Add(hours * time.Hour))}.Task()
		client.Take()
		dry := tu.Must(workflow.Run(t.Context(), client, []workflow.Task{task}, workflow.DryRun()))(t)
		tu.Equal(t, client.Take().Writes(), 0)
		tu.Equal(t, actions(dry), actions(run(t, client, task)))
	}
}

func TestReplicasThatDifferKeepOneTokenEach(t *testing.T) {
	for name, newer := range map[string]tokens.Standing{
		"groups": {Groups: []string{"system:bootstrappers:new"}}, "usages": {Usages: []string{"authentication"}}, "a longer TTL": {TTL: 36 * time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			onEachClient(t, func(t *testing.T, b tu.Backend) {
				for range 20 {
					pass(t, b.Client, tokens.Standing{})
					pass(t, b.Client, newer)
				}
				tu.Equal(t, countTokens(t, b.Client), map[bool]int{true: 1, false: 2}[newer.TTL != 0])
				b.Take()
				older, _ := pass(t, b.Client, tokens.Standing{})
				current, _ := pass(t, b.Client, newer)
				tu.Equal(t, b.Take().Writes(), 0)
				tu.Equal(t, older == current, newer.TTL != 0)
			})
		})
	}
}
