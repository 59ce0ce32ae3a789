package tokens_test

import (
	"context"
	"errors"
	mathrand "math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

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

func TestAThousandPassesLeaveAtMostTwoTokens(t *testing.T) {
	tu.OnEachBackend(t, func(t *testing.T, b tu.Backend) {
		now, random := time.Now(), mathrand.New(mathrand.NewPCG(1, 2))
		s := tokens.Standing{Now: func() time.Time { return now }}
		seen := map[string]bool{}
		var (
			last    tokens.Token
			renewAt time.Time
		)
		for range 1000 {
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
		if len(seen) < 35 {
			t.Fatalf("only %d tokens in three weeks", len(seen))
		}
	})
}

func TestRacingReplicasSettleOnOneToken(t *testing.T) {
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
	tu.OnEachBackend(t, func(t *testing.T, b tu.Backend) {
		s := tokens.Standing{Name: "operator"}
		first, _ := pass(t, b.Client, s)
		run(t, b.Client, tokens.Delete(first.ID()))
		_, _, err := s.Current(t.Context(), b.Client)
		tu.Equal(t, errors.Is(err, tokens.ErrNoCurrent), true)

		second, _ := pass(t, b.Client, s)
		tu.Equal(t, second.ID() == first.ID() || second.Reveal()[7:] == first.Reveal()[7:], false)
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
	tu.Equal(t, short != long && time.Until(renewAt) <= 30*time.Minute, true)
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
			tu.OnEachBackend(t, func(t *testing.T, b tu.Backend) {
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
