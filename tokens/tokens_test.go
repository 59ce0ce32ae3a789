package tokens_test

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp/cmpopts"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
	"github.com/karmadabootstrap/karmada-bootstrap/workflow"
)

func TestMain(m *testing.M) { tu.Main(m) }

const (
	secret = "0123456789abcdef"
	sample = "abcdef." + secret
)

// onEachClient adds client-go's own fakes, as users have them, with nothing made stricter.
func onEachClient(t *testing.T, test func(*testing.T, tu.Backend)) {
	for name, plain := range map[string]*fake.Clientset{"NewClientset": fake.NewClientset(), "NewSimpleClientset": fake.NewSimpleClientset()} {
		t.Run(name, func(t *testing.T) {
			test(t, tu.Backend{Client: plain, Take: func() tu.Requests { return tu.Take(plain) }})
		})
	}
	tu.OnEachBackend(t, test)
}

func run(t *testing.T, client kubernetes.Interface, tasks ...workflow.Task) workflow.Report {
	t.Helper()
	return tu.Must(workflow.Run(t.Context(), client, tasks))(t)
}

func at(now time.Time) func() time.Time { return func() time.Time { return now } }

func TestParse(t *testing.T) {
	want := tu.Must(tokens.Parse(sample))(t)
	tu.Equal(t, want.Reveal(), sample)
	for _, text := range []string{sample + "\r\n", "\ufeff" + sample, " \t" + sample + "\u00a0"} {
		tu.Equal(t, tu.Must(tokens.Parse(text))(t), want, cmpopts.EquateComparable(want))
	}
	for _, text := range []string{"", secret, sample + "0", "ABCDEF." + secret, "abcdef:" + secret} {
		_, err := tokens.Parse(text)
		tu.Fails(t, err, "token: malformed")
		tu.Omits(t, err.Error(), secret)
	}
	first, second := tu.Must(tokens.Generate())(t), tu.Must(tokens.Generate())(t)
	if first == second {
		t.Fatalf("got %s twice", first)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{sample, "\ufeff" + sample + "\r\n", sample + "0", "abcdef", strings.ToUpper(sample), sample + "\n" + sample} {
		f.Add(seed)
	}
	format := regexp.MustCompile(`\A[a-z0-9]{6}\.[a-z0-9]{16}\z`)
	f.Fuzz(func(t *testing.T, text string) {
		token, err := tokens.Parse(text)
		if err != nil {
			tu.Equal(t, format.MatchString(text), false)
			tu.Equal(t, token.IsZero(), true)
			tu.Omits(t, err.Error(), secret)
			return
		}
		tu.Equal(t, format.FindString(token.Reveal()), token.Reveal())
		tu.Contains(t, text, token.Reveal())
		tu.Equal(t, token.String(), token.Reveal()[:7]+strings.Repeat("*", 16))
	})
}

func TestTheSecretIsNeverPrinted(t *testing.T) {
	token := tu.Must(tokens.Parse(sample))(t)
	type holder struct {
		Public tokens.Token
		hidden tokens.Token
	}
	var out strings.Builder
	// any, since fmt is what is under test.
	for _, value := range []any{token, &token, holder{token, token}, []tokens.Spec{{Token: token}}, map[tokens.Token]tokens.Stored{token: {Token: token}}} {
		for verb := range strings.FieldsSeq("%v %+v %#v %s %q %x %X %d %p %t %c %10.40s") {
			fmt.Fprintf(&out, verb+"\n", value)
		}
		_ = json.NewEncoder(&out).Encode(value)
		slog.New(slog.NewJSONHandler(&out, nil)).Info("", "value", value)
	}
	tu.Contains(t, out.String(), "abcdef.****")
	tu.Omits(t, strings.ToLower(out.String()), secret, hex.EncodeToString([]byte(secret)))
}

func TestEnsure(t *testing.T) {
	onEachClient(t, func(t *testing.T, b tu.Backend) {
		start := time.Now().Truncate(time.Second)
		spec := tokens.Spec{Token: tu.Must(tokens.Parse(sample))(t), Now: at(start)}
		expiry := func() *time.Time { return tu.Must(tokens.List(t.Context(), b.Client))(t)[0].Expires }

		run(t, b.Client, tokens.Ensure(spec))
		data := map[string]string{}
		for key, value := range tu.Must(b.Client.CoreV1().Secrets("kube-system").Get(t.Context(), "bootstrap-token-abcdef", metav1.GetOptions{}))(t).Data {
			data[key] = string(value)
		}
		tu.Equal(t, data, map[string]string{
			"token-id": "abcdef", "token-secret": secret, "expiration": start.Add(24 * time.Hour).UTC().Format(time.RFC3339),
			"usage-bootstrap-signing": "true", "usage-bootstrap-authentication": "true", "auth-extra-groups": "system:bootstrappers:karmada:default-cluster-token",
		})

		spec.Now = at(start.Add(23 * time.Hour))
		tu.Equal(t, run(t, b.Client, tokens.Ensure(spec)).Changed(), false)

		spec.Now, spec.TTL = at(start.Add(25*time.Hour)), time.Hour
		tu.Omits(t, run(t, b.Client, tokens.Ensure(spec)).String(), secret)
		tu.Equal(t, *expiry(), start.Add(26*time.Hour))

		run(t, b.Client, tokens.Ensure(tokens.Spec{Token: spec.Token, NeverExpire: true}))
		tu.Equal(t, expiry(), nil)
		run(t, b.Client, tokens.Ensure(spec))
		tu.Equal(t, *expiry(), start.Add(26*time.Hour))
	})
}

func TestBadSpecs(t *testing.T) {
	_, err := workflow.Run(t.Context(), tu.NewFake(), []workflow.Task{
		tokens.Ensure(tokens.Spec{TTL: -time.Hour, Groups: []string{"system:masters"}, Usages: []string{"flying"}}),
		tokens.Ensure(tokens.Spec{Token: tu.Must(tokens.Generate())(t), TTL: time.Hour, NeverExpire: true}),
		tokens.Delete("abcdef", "x"+sample),
		tokens.Standing{Name: "a,b=c", TTL: time.Second}.Task(),
	})
	tu.Fails(t, err, "token: missing", "ttl: -1h", `group "system:masters"`, "flying", "choose one", "token 2 of 2: malformed", `name "a,b=c"`, "less than a minute")
	tu.Omits(t, err.Error(), secret)
}

// store writes a token as another tool would.
func store(t *testing.T, client kubernetes.Interface, id string, data map[string]string) {
	values := map[string]string{
		"token-id": id, "token-secret": "ffffffffffffffff", "usage-bootstrap-authentication": "true", "usage-bootstrap-signing": "True",
	}
	maps.Copy(values, data)
	s := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "bootstrap-token-" + id}, Type: corev1.SecretTypeBootstrapToken, Data: map[string][]byte{}}
	for key, value := range values {
		s.Data[key] = []byte(value)
	}
	tu.Must(client.CoreV1().Secrets("kube-system").Create(t.Context(), s, metav1.CreateOptions{}))(t)
}

func TestAnotherPersonsTokenIsNotOverwritten(t *testing.T) {
	client := tu.NewFake()
	store(t, client, "abcdef", nil)
	_, err := workflow.Run(t.Context(), client, []workflow.Task{tokens.Ensure(tokens.Spec{Token: tu.Must(tokens.Parse(sample))(t)})})
	tu.Fails(t, err, "another token has this id")
}

func TestListPruneAndDelete(t *testing.T) {
	onEachClient(t, func(t *testing.T, b tu.Backend) {
		store(t, b.Client, "aaaaaa", map[string]string{"expiration": "2001-01-01T00:00:00Z"})
		store(t, b.Client, "bbbbbb", map[string]string{"expiration": "tomorrow"})
		store(t, b.Client, "cccccc", map[string]string{"auth-extra-groups": "admins"})
		store(t, b.Client, "dddddd", nil)
		store(t, b.Client, "eeeeee", map[string]string{"token-secret": "ffffffffffffffff\n"})
		var got []string
		for _, s := range tu.Must(tokens.List(t.Context(), b.Client))(t) {
			got = append(got, fmt.Sprint(s.ID, s.Usages, s.Expired(time.Now()), s.Live(time.Now())))
		}
		tu.Equal(t, got, []string{
			"aaaaaa[authentication] true false", "bbbbbb[authentication] true false", "cccccc[authentication] false false",
			"dddddd[authentication] false true", "eeeeee[authentication] false false",
		})

		dry := tu.Must(workflow.Run(t.Context(), b.Client, []workflow.Task{tokens.Prune()}, workflow.DryRun()))(t)
		tu.Equal(t, len(dry.Entries), 2)
		tu.Equal(t, run(t, b.Client, tokens.Prune()).Entries, dry.Entries)
		tu.Equal(t, run(t, b.Client, tokens.Delete("dddddd.ffffffffffffffff", "aaaaaa")).String(),
			"Secret kube-system/bootstrap-token-dddddd deleted\nSecret kube-system/bootstrap-token-aaaaaa unchanged (already absent)\n")
		tu.Equal(t, len(tu.Must(tokens.List(t.Context(), b.Client))(t)), 2)
	})
}

func TestTheServerAcceptsOnlyAStoredToken(t *testing.T) {
	cp, token := tu.Shared(t), tu.Must(tokens.Generate())(t)
	_, err := workflow.Run(t.Context(), cp.Client, []workflow.Task{tokens.WaitAccepted(token, time.Second)})
	tu.Fails(t, err, "does not accept token "+token.ID())

	run(t, cp.Client, tokens.Ensure(tokens.Spec{Token: token}), tokens.WaitAccepted(token, time.Minute))
	who := tu.Must(tu.Client(t, cp.WithToken(token.Reveal())).AuthenticationV1().SelfSubjectReviews().Create(t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{}))(t)
	tu.Equal(t, slices.Contains(who.Status.UserInfo.Groups, tokens.Group), true)
}

func TestNoneMeansNoGroupAndNoUsage(t *testing.T) {
	onEachClient(t, func(t *testing.T, b tu.Backend) {
		token, none := tu.Must(tokens.Parse(sample))(t), []string{tokens.None}
		keys := func() []string {
			stored := tu.Must(b.Client.CoreV1().Secrets("kube-system").Get(t.Context(), "bootstrap-token-abcdef", metav1.GetOptions{}))(t)
			return slices.Sorted(maps.Keys(stored.Data))
		}
		bare := tokens.Ensure(tokens.Spec{Token: token, Groups: none, Usages: none})
		run(t, b.Client, bare)
		tu.Equal(t, keys(), []string{"expiration", "token-id", "token-secret"})
		run(t, b.Client, tokens.Ensure(tokens.Spec{Token: token, Groups: []string{}, Usages: []string{}}))
		tu.Equal(t, len(keys()), 6)
		run(t, b.Client, bare)
		tu.Equal(t, keys(), []string{"expiration", "token-id", "token-secret"})
		tu.Equal(t, run(t, b.Client, bare).Changed(), false)

		standing := tokens.Standing{Groups: none}.Task()
		run(t, b.Client, standing)
		tu.Equal(t, run(t, b.Client, standing).Changed(), false)

		mixed := tokens.Ensure(tokens.Spec{Token: token, Groups: []string{tokens.None, tokens.Group}, Usages: []string{tokens.None, "signing"}})
		tu.Fails(t, workflow.Validate([]workflow.Task{mixed}), `group "none"`, "usages")
	})
}

func TestDeleteTellsAMissingToken(t *testing.T) {
	onEachClient(t, func(t *testing.T, b tu.Backend) {
		run(t, b.Client, tokens.Ensure(tokens.Spec{Token: tu.Must(tokens.Parse(sample))(t)}))
		tu.Equal(t, run(t, b.Client, tokens.Delete("absent", sample)).String(),
			"Secret kube-system/bootstrap-token-absent unchanged (already absent)\nSecret kube-system/bootstrap-token-abcdef deleted\n")
	})
}
