package doctor

import (
	"context"
	"errors"
	"net/http"

	"github.com/karmadabootstrap/karmada-bootstrap/tokens"
)

const (
	allowPath = "add `- path: /api/v1/namespaces/kube-public/configmaps/cluster-info` to anonymous.conditions in kube-apiserver's --authentication-config, and restart it"
	doWithout = "; or do without discovery: " + runInit + " --no-anonymous-read, and then " + inviteAgain
)

var errThrottled = errors.New("the server throttles anonymous requests")

func (c *checker) checkAnonymous(ctx context.Context, f *findings) error {
	if c.admin == nil && len(c.CA) > 0 {
		f.add(OK, "", "a member that has the CA needs no anonymous access")
		return nil
	}
	t, err := c.route(ctx)
	if err != nil {
		return err
	}
	// A member that has the CA does not need it.
	status := Fail
	if len(c.CA) > 0 {
		status = Warn
	}
	switch code := t.Anonymous; {
	case code == 0:
		return errNoRoute
	case c.noDiscovery(ctx) && (code == http.StatusOK || code == http.StatusNotFound):
		f.add(Fail, runInit+"; if that changes nothing, delete the binding of your own that gives system:anonymous or system:unauthenticated this right",
			"anyone may read cluster-info, although --no-anonymous-read was chosen")
	case c.noDiscovery(ctx):
		f.add(OK, "", "anonymous users may not read cluster-info, as chosen; invitations carry the CA")
	case code == http.StatusUnauthorized && t.anonymousElsewhere(ctx):
		f.add(status, allowPath+doWithout, "anonymous access is limited to other paths by --authentication-config, so members cannot read cluster-info")
	case code == http.StatusUnauthorized:
		f.add(status, "if kube-apiserver has --anonymous-auth=false, make it true; if its --authentication-config has a section anonymous, which rules that flag out, set enabled: true there and "+
			"let its conditions include the path /api/v1/namespaces/kube-public/configmaps/cluster-info"+doWithout+", or join with --ca-file",
			"anonymous access is off, by --anonymous-auth=false or by --authentication-config, so members cannot read cluster-info")
	case code == http.StatusForbidden && c.admin == nil:
		f.add(Fail, "on the control plane, "+runInit+"; under --no-anonymous-read, use the command that "+inviteAgain+" prints, or --ca-file",
			"system:anonymous may not get the ConfigMap kube-public/cluster-info: the control plane was never prepared, or its admin chose that")
	case code == http.StatusForbidden:
		f.add(Fail, runInit, "system:anonymous may not get the ConfigMap kube-public/cluster-info")
	case code == http.StatusTooManyRequests:
		return errThrottled
	}
	f.okIfNone("anyone may read cluster-info")
	return nil
}

// anonymousElsewhere asks for the paths that sites keep open for their health checks.
func (t trial) anonymousElsewhere(ctx context.Context) bool {
	client, err := t.client(nil, tokens.Token{})
	if err != nil {
		return false
	}
	for _, path := range []string{"/livez", "/readyz", "/healthz"} {
		if client.Discovery().RESTClient().Get().AbsPath(path).MaxRetries(0).Do(ctx).Error() == nil {
			return true
		}
	}
	return false
}
