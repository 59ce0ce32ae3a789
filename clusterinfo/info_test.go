package clusterinfo_test

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	certutil "k8s.io/client-go/util/cert"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

func TestParseEndpoint(t *testing.T) {
	for text, want := range map[string]string{
		"https://karmada.example:5443":         "https://karmada.example:5443",
		"karmada.example:5443/":                "https://karmada.example:5443",
		"\tHTTPS://Karmada.Example:5443/ \r\n": "https://karmada.example:5443",
		"\ufeffkarmada.example":                "https://karmada.example",
		"192.0.2.1:5443":                       "https://192.0.2.1:5443",
		"[2001:DB8:0::1]:5443":                 "https://[2001:db8::1]:5443",
		"https://[::1]/":                       "https://[::1]",
		"2001:db8::1":                          "https://[2001:db8::1]",
	} {
		tu.Equal(t, tu.Must(clusterinfo.ParseEndpoint(text))(t), want)
	}
	for text, want := range map[string]string{
		"":                          "missing",
		"http://karmada.example":    "not https",
		"http://me:hunter2@example": "credentials",
		"me:hunter2@example:5443":   "credentials",
		"example?token=hunter2":     "query",
		"https://example/k8s":       "path",
		"example:0":                 "port",
		"example:70000":             "port",
		"example:":                  "port",
		"example:https":             "not a host and port",
		"2001:db8::1:5443":          "[2001:db8::1]:5443",
		"https://":                  "neither",
		"192.0.2.256":               "neither",
		"a;reboot":                  "neither",
		"a b":                       "not a host and port",
	} {
		_, err := clusterinfo.ParseEndpoint(text)
		tu.Fails(t, err, "endpoint: ", want)
		tu.Omits(t, err.Error(), "hunter2")
	}
}

func FuzzParseEndpoint(f *testing.F) {
	for _, seed := range []string{"https://a.example:1/", "[::1]:5443", "::1", "a@b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if endpoint, err := clusterinfo.ParseEndpoint(text); err == nil {
			tu.Equal(t, tu.Must(clusterinfo.ParseEndpoint(endpoint))(t), endpoint)
			tu.Must(clusterinfo.Info{Server: endpoint}.HostPort())(t)
		}
	})
}

// A bundle is refused or read whole: it loses no certificate that encoding/pem finds, and keeps nothing else.
func FuzzCABundle(f *testing.F) {
	a, b := tu.NewCA(f), tu.NewCA(f)
	both := string(a.Cert) + string(b.Cert)
	for _, seed := range []string{both, string(a.Key) + both, inUTF16(both), strings.ReplaceAll(both, "\n", " \r\n  "), both[:700], both[200:]} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		info, err := clusterinfo.Info{Server: "a.example", CA: data}.Normalize()
		if err != nil {
			return
		}
		tu.Equal(t, tu.Must(info.Normalize())(t), info)
		kept := tu.Must(certutil.ParseCertsPEM(info.CA))(t)
		tu.Equal(t, strings.Count(string(info.CA), "-----BEGIN"), len(kept))
		found, _ := certutil.ParseCertsPEM(data)
		for _, cert := range found {
			if !slices.ContainsFunc(kept, cert.Equal) {
				t.Errorf("lost the certificate of %s", cert.Subject)
			}
		}
	})
}

func inUTF16(text string) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		out = binary.LittleEndian.AppendUint16(out, unit)
	}
	return string(out)
}

func TestABundleAsPeopleSaveIt(t *testing.T) {
	a, b := tu.NewCA(t), tu.NewCA(t)
	clean := string(a.Cert) + string(b.Cert)
	for name, text := range map[string]string{
		"clean":            clean,
		"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
		"BOM":              "\ufeff" + string(a.Cert) + "\ufeff" + string(b.Cert),
		"UTF-16":           inUTF16(clean),
		"indented":         "  " + strings.ReplaceAll(clean, "\n", " \n    "),
		"on one line":      strings.ReplaceAll(clean, "\n", " "),
		"no last newline":  strings.TrimSpace(string(a.Cert)) + strings.TrimSpace(string(b.Cert)),
		"openssl's text":   "subject=CN=a\n" + string(a.Cert) + "Bag Attributes\n" + string(b.Cert) + "bye",
		"with private key": string(a.Key) + string(a.Cert) + string(b.Key) + string(b.Cert),
		"repeated":         clean + clean,
	} {
		t.Run(name, func(t *testing.T) {
			tu.Equal(t, string(tu.Must(clusterinfo.ReadCAFile(tu.File(t, "ca.crt", text)))(t)), clean)
		})
	}
}

func TestBadBundles(t *testing.T) {
	ca := tu.NewCA(t)
	cert := string(ca.Cert)
	for text, want := range map[string]string{
		"":                "CA: missing",
		string(ca.Key):    "no PEM certificate",
		cert + cert[:200]: "certificate 2 of 2 does not parse: it has no END line",
		cert + cert[200:]: "lost its BEGIN line",
		strings.ReplaceAll(string(ca.Key), "EC PRIVATE KEY", "CERTIFICATE"): "certificate 1 of 1 does not parse",
		cert + strings.Repeat(" ", 1<<20):                                   "limit of 1 MiB",
	} {
		_, err := clusterinfo.ReadCAFile(tu.File(t, "ca.crt", text))
		tu.Fails(t, err, "ca.crt", want)
	}
}

func TestPinsCoverTheBundle(t *testing.T) {
	bundle := slices.Concat(tu.NewCA(t).Cert, tu.NewCA(t).Cert)
	var want []string
	for _, cert := range tu.Must(certutil.ParseCertsPEM(bundle))(t) {
		want = append(want, fmt.Sprintf("sha256:%x", sha256.Sum256(tu.Must(x509.MarshalPKIXPublicKey(cert.PublicKey))(t))))
	}
	tu.Equal(t, tu.Must(clusterinfo.Info{CA: bundle}.Pins())(t), want)
}

func TestKubeconfigs(t *testing.T) {
	ca := tu.NewCA(t)
	text := `apiVersion: v1
kind: Config
current-context: inline
contexts:
- {name: inline, context: {cluster: inline}}
- {name: by-path, context: {cluster: by-path}}
- {name: insecure, context: {cluster: insecure}}
- {name: dangling, context: {cluster: gone}}
clusters:
- {name: inline, cluster: {server: "https://a.example:5443/", certificate-authority-data: ` + base64.StdEncoding.EncodeToString(append(ca.Cert, ca.Key...)) + `}}
- {name: by-path, cluster: {server: "https://a.example:5443", certificate-authority: ca.crt}}
- {name: insecure, cluster: {server: "https://a.example:5443", insecure-skip-tls-verify: true}}
users:
- {name: admin, user: {token: hunter2}}
`
	want := clusterinfo.Info{Server: "https://a.example:5443", CA: ca.Cert}
	for _, saved := range []string{text, "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"), inUTF16(text)} {
		tu.Equal(t, tu.Must(clusterinfo.FromKubeconfigFile(tu.File(t, "config", saved), ""))(t), want)
	}
	path := tu.File(t, "config", text)
	tu.Check(t, os.WriteFile(filepath.Join(filepath.Dir(path), "ca.crt"), ca.Cert, 0o600))
	tu.Equal(t, tu.Must(clusterinfo.FromKubeconfigFile(path, "by-path"))(t), want)

	for _, c := range []struct{ text, context, want string }{
		{text, "insecure", "insecure-skip-tls-verify"},
		{text, "typo", `context "typo" does not exist; the contexts are ["by-path" "dangling"`},
		{text, "dangling", `cluster "gone"`},
		{text, "by-path", "ca.crt: no such file"},
		{text + "- {name: admin, user: {token: hunter2}}", "", `duplicate name "admin"`},
		{text + "- {name: b, user: {token: *hunter2}}", "", "quote a value"},
		{"", "", "no cluster"},
		{strings.Repeat("#", 8<<20+1), "", "limit of 8 MiB"},
	} {
		_, err := clusterinfo.FromKubeconfigFile(tu.File(t, "config", c.text), c.context)
		tu.Fails(t, err, "kubeconfig", "config: ", c.want)
		tu.Omits(t, err.Error(), "hunter2")
	}
}
