package route

import (
	"net"
	"testing"

	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

func TestEveryAddressOfANameIsDialled(t *testing.T) {
	first := tu.Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)
	defer first.Close()
	_, port, _ := net.SplitHostPort(first.Addr().String())
	second, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.2:"+port)
	if err != nil {
		t.Skip("this system has one loopback address:", err)
	}
	reached := func() (hosts []string) {
		for n := range 3 {
			conn := tu.Must(dialFrom(t.Context(), n, "tcp", []string{"127.0.0.1", "127.0.0.2"}, port))(t)
			hosts = append(hosts, conn.RemoteAddr().(*net.TCPAddr).IP.String())
			conn.Close()
		}
		return hosts
	}
	tu.Equal(t, reached(), []string{"127.0.0.1", "127.0.0.2", "127.0.0.1"})

	// A member skips an address that refuses, so that is no fault.
	second.Close()
	tu.Equal(t, reached(), []string{"127.0.0.1", "127.0.0.1", "127.0.0.1"})
}
