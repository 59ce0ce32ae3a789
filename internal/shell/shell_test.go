package shell_test

import (
	"strings"
	"testing"

	"github.com/karmadabootstrap/karmada-bootstrap/internal/shell"
	tu "github.com/karmadabootstrap/karmada-bootstrap/internal/testutil"
)

func TestARealShellReadsBackTheSameWords(t *testing.T) {
	words := []string{"plain", "", "two words", "it's", `"$(exit 1)"`, "`x`", "[::1]:5443", "*", "~", "a=b", "#", "a\nb", `\`, "{a,b}"}
	out := tu.Run(t, "", "sh", "-c", `printf '%s|' `+shell.Join(words...))
	tu.Equal(t, out, strings.Join(words, "|")+"|")
}
