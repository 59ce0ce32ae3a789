package pins

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
	"testing"

	"github.com/karmadabootstrap/karmada-bootstrap/clusterinfo"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

func FuzzParse(f *testing.F) {
	pin := "sha256:" + strings.Repeat("0a", 32)
	for _, seed := range []string{pin, strings.ToUpper(pin) + " , " + pin + ",", "\ufeff" + pin + "\r\n", pin[:20], "md5:00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		pins, err := Parse(text)
		if err != nil {
			// What is no pin may be a token.
			tu.Equal(t, strings.Trim(err.Error(), "pin 0123456789"), ": malformed: want sha256: and 64 hex digits")
			return
		}
		for _, pin := range pins {
			tu.Equal(t, len(tu.Must(hex.DecodeString(strings.TrimPrefix(pin, "sha256:")))(t)), sha256.Size)
		}
		tu.Equal(t, len(pins), strings.Count(text, ":"))
		tu.Equal(t, tu.Must(Parse(pins...))(t), pins)
	})
}

func TestMatchKeepsOnlyThePinnedCertificates(t *testing.T) {
	genuine, other := tu.NewCA(t).Cert, tu.NewCA(t).Cert
	pinned := tu.Must(clusterinfo.Info{CA: genuine}.Pins())(t)
	tu.Equal(t, tu.Must(Match(slices.Concat(other, genuine), pinned))(t), genuine)
	_, err := Match(other, pinned)
	tu.Fails(t, err, "no pin matches")
}
