package testutil

import (
	"bytes"
	"crypto/tls"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
)

// PKI says which CA does what on a control plane.
type PKI struct {
	// Serving signs the API server's certificate, and Signer the certificates of CSRs.
	Serving, Signer KeyPair
	// Clients are the CAs whose client certificates are accepted. The admin's comes from the last.
	Clients []KeyPair
}

// SetPKI restarts the control plane with these CAs and no other, so that no
// connection outlives them. It rewrites the admin's kubeconfig. It is not for a shared control plane.
func (cp *ControlPlane) SetPKI(t testing.TB, pki PKI) {
	t.Helper()
	cp.StopControllers()
	cp.StopAPIServer()
	cp.writePKI(t, pki)
	cp.connect(t)
	Check(t, cp.startAPIServer(t))
	cp.ResumeControllers(t)
}

func (cp *ControlPlane) writePKI(t testing.TB, pki PKI) {
	var clients []byte
	for _, ca := range pki.Clients {
		clients = append(clients, ca.Cert...)
	}
	serving, admin := pki.Serving.Server(t), pki.Clients[len(pki.Clients)-1].Client(t, "admin", "system:masters")
	cp.replace(t, "serving.pem", slices.Concat(serving.Cert, serving.Key))
	cp.replace(t, "clients.crt", clients)
	cp.replace(t, "signer.pem", slices.Concat(pki.Signer.Cert, pki.Signer.Key))
	cp.CA = pki.Serving
	cp.admin = cp.Anonymous()
	cp.admin.CertData, cp.admin.KeyData = admin.Cert, admin.Key
}

// ServeWith is SetPKI for a serving certificate from another CA. cp.CA stays, and does all else.
func (cp *ControlPlane) ServeWith(t testing.TB, serving KeyPair) {
	t.Helper()
	ca := cp.CA
	cp.SetPKI(t, PKI{Serving: serving, Signer: ca, Clients: []KeyPair{ca}})
	cp.CA = ca
}

// ServeCertificate has kube-apiserver serve this certificate, with no restart.
// On a shared control plane, put cp.CA.Server back before the test ends.
func (cp *ControlPlane) ServeCertificate(t testing.TB, pair KeyPair) {
	t.Helper()
	cp.replace(t, "serving.pem", slices.Concat(pair.Cert, pair.Key))
	cp.awaitHandshake(t, func(state tls.ConnectionState, _ [][]byte) bool { return state.PeerCertificates[0].Equal(pair.cert) })
}

// AcceptClients has kube-apiserver accept client certificates from these CAs
// beside its own, with no restart.
func (cp *ControlPlane) AcceptClients(t testing.TB, cas ...KeyPair) {
	t.Helper()
	var bundle []byte
	var names [][]byte
	for _, ca := range append([]KeyPair{cp.CA}, cas...) {
		bundle, names = append(bundle, ca.Cert...), append(names, ca.cert.RawSubject)
	}
	cp.replace(t, "clients.crt", bundle)
	cp.awaitHandshake(t, func(_ tls.ConnectionState, accepted [][]byte) bool {
		return slices.EqualFunc(accepted, names, bytes.Equal)
	})
}

// SignWith restarts kube-controller-manager with this CA as its signer.
func (cp *ControlPlane) SignWith(t testing.TB, ca KeyPair) {
	t.Helper()
	cp.replace(t, "signer.pem", slices.Concat(ca.Cert, ca.Key))
	cp.ResumeControllers(t)
}

// replace renames the file into place, so that a program never reads half of it.
func (cp *ControlPlane) replace(t testing.TB, name string, content []byte) {
	Check(t, os.WriteFile(cp.path(name+".new"), content, 0o600))
	Check(t, os.Rename(cp.path(name+".new"), cp.path(name)))
}

// awaitHandshake gives done the server's certificates, and the names of the client CAs that it accepts.
func (cp *ControlPlane) awaitHandshake(t testing.TB, done func(tls.ConnectionState, [][]byte) bool) {
	t.Helper()
	Eventually(t, func() error {
		var accepted [][]byte
		dialer := tls.Dialer{Config: &tls.Config{InsecureSkipVerify: true, GetClientCertificate: func(info *tls.CertificateRequestInfo) (*tls.Certificate, error) {
			accepted = info.AcceptableCAs
			return &tls.Certificate{}, nil
		}}}
		conn, err := dialer.DialContext(t.Context(), "tcp", strings.TrimPrefix(cp.Server, "https://"))
		if err != nil {
			return err
		}
		defer conn.Close()
		if !done(conn.(*tls.Conn).ConnectionState(), accepted) {
			return errors.New("kube-apiserver has not loaded the file")
		}
		return nil
	})
}
