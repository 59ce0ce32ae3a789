package testutil

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
	"k8s.io/cluster-bootstrap/token/jws"
)

// Generator is the user name of the generator.
const Generator = "system:karmada:agent:rbac-generator"

// Flag returns the word after name in a command line that needs no quotes.
func Flag(line, name string) string {
	words := strings.Fields(line)
	if i := slices.Index(words, name); i >= 0 && i+1 < len(words) {
		return words[i+1]
	}
	return ""
}

// Register does on the control plane what a `karmadactl register` command line
// does, step by step, and returns the agent's config. It waits for no signature.
func Register(t testing.TB, line, cluster string) (*rest.Config, error) {
	t.Helper()
	token, err := Discover(t, "https://"+Flag(line, "register"), Flag(line, "--token"), strings.Split(Flag(line, "--discovery-token-ca-cert-hash"), ","))
	if err != nil {
		return nil, err
	}
	generator, err := Certificate(t, token, NewCSR(t, Generator))
	if err != nil {
		return nil, err
	}
	asGenerator := Must(dynamic.NewForConfig(generator))(t)
	if _, err := asGenerator.Resource(Clusters).Get(t.Context(), cluster, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		for _, obj := range AgentObjects(t, cluster) {
			if obj.GetKind() != "Namespace" {
				_ = resourceFor(asGenerator, obj).Delete(t.Context(), obj.GetName(), metav1.DeleteOptions{})
			}
		}
		return nil, errors.Join(fmt.Errorf("cluster %s already exists", cluster), err)
	}
	for _, obj := range AgentObjects(t, cluster) {
		if err := Create(t, asGenerator, obj); err != nil && !apierrors.IsAlreadyExists(err) {
			return nil, err
		}
	}
	return Certificate(t, token, NewCSR(t, "system:karmada:agent:"+cluster))
}

// Discover is the first step of Register, and returns the token's config.
func Discover(t testing.TB, server, token string, pins []string) (*rest.Config, error) {
	t.Helper()
	read := func(tls rest.TLSClientConfig) (map[string]string, error) {
		configMap, err := Client(t, &rest.Config{Host: server, TLSClientConfig: tls}).CoreV1().ConfigMaps("kube-public").Get(t.Context(), "cluster-info", metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return configMap.Data, nil
	}
	first, err := read(rest.TLSClientConfig{Insecure: true})
	if err != nil {
		return nil, err
	}
	id, secret, _ := strings.Cut(token, ".")
	if !jws.DetachedTokenIsValid(first["jws-kubeconfig-"+id], first["kubeconfig"], id, secret) {
		return nil, errors.New("the signature is missing or wrong")
	}
	ca := Must(clientcmd.Load([]byte(first["kubeconfig"])))(t).Clusters[""].CertificateAuthorityData
	pinned := slices.ContainsFunc(Must(certutil.ParseCertsPEM(ca))(t), func(cert *x509.Certificate) bool {
		return slices.Contains(pins, fmt.Sprintf("sha256:%x", sha256.Sum256(cert.RawSubjectPublicKeyInfo)))
	})
	if !pinned {
		return nil, errors.New("no pin matches the CA")
	}
	second, err := read(rest.TLSClientConfig{CAData: ca})
	if err != nil || second["kubeconfig"] != first["kubeconfig"] {
		return nil, errors.Join(errors.New("the second read differs"), err)
	}
	return &rest.Config{Host: server, QPS: -1, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAData: ca}}, nil
}

// CSR is a request and its key.
type CSR struct {
	*certificatesv1.CertificateSigningRequest
	Key []byte
}

// NewCSR returns a request in Karmada's shape, unless an edit changes that.
func NewCSR(t testing.TB, user string, edits ...func(*x509.CertificateRequest)) CSR {
	key := Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	template := &x509.CertificateRequest{Subject: pkix.Name{CommonName: user, Organization: []string{"system:karmada:agents"}}}
	for _, edit := range edits {
		edit(template)
	}
	return CSR{Key: Must(keyutil.MarshalPrivateKeyToPEM(key))(t), CertificateSigningRequest: &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{Name: "test-" + strings.ToLower(rand.Text())},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request: Must(certutil.MakeCSRFromTemplate(key, template))(t), SignerName: "kubernetes.io/kube-apiserver-client",
			Usages: []certificatesv1.KeyUsage{"digital signature", "key encipherment", "client auth"},
		},
	}}
}

// Certificate posts the CSR as requester, and returns a config with the certificate.
func Certificate(t testing.TB, requester *rest.Config, csr CSR) (*rest.Config, error) {
	t.Helper()
	csrs := Client(t, requester).CertificatesV1().CertificateSigningRequests()
	if _, err := csrs.Create(t.Context(), csr.CertificateSigningRequest, metav1.CreateOptions{}); err != nil {
		return nil, err
	}
	config := rest.AnonymousClientConfig(requester)
	var denied error
	err := eventually(func() error {
		live, err := csrs.Get(t.Context(), csr.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		for _, condition := range live.Status.Conditions {
			if condition.Type == certificatesv1.CertificateDenied {
				denied = errors.New("denied: " + condition.Message)
				return nil
			}
		}
		config.CertData, config.KeyData = live.Status.Certificate, csr.Key
		if config.CertData == nil {
			return errors.New("the CSR is pending")
		}
		return nil
	})
	return config, errors.Join(denied, err)
}
