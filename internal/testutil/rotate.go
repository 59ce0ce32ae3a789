package testutil

import (
	"slices"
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
	var clients []byte
	for _, ca := range pki.Clients {
		clients = append(clients, ca.Cert...)
	}
	serving := pki.Serving.Server(t)
	for name, content := range map[string][]byte{
		"serving.pem": slices.Concat(serving.Cert, serving.Key), "clients.crt": clients, "signer.crt": pki.Signer.Cert, "signer.key": pki.Signer.Key,
	} {
		cp.replace(t, name, content)
	}
	admin := pki.Clients[len(pki.Clients)-1].Client(t, "admin", "system:masters")
	cp.CA = pki.Serving
	cp.admin.CAData, cp.admin.CertData, cp.admin.KeyData = pki.Serving.Cert, admin.Cert, admin.Key
	cp.connect(t)
	Check(t, cp.startAPIServer(t))
	cp.ResumeControllers(t)
}
