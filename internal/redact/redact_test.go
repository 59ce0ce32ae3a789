package redact

import "testing"

func TestTokensAreMaskedAndNamesAreNot(t *testing.T) {
	const stars = "****************"
	for text, want := range map[string]string{
		`unknown command "abcdef.0123456789abcdef"`:            `unknown command "abcdef.` + stars + `"`,
		"only letters: abcdef.abcdefghijklmnop.":               "only letters: abcdef." + stars + ".",
		"short abcde.0123456789abcde, ABCDEFG.QWRTZPXKAOEIUAB": "short abcde." + stars + ", ABCDEFG." + stars,
		"open abcdef.0123456789abcdef.txt":                     "open abcdef." + stars + ".txt",
		"https://karmada.controlplaneprod.example.com:443":     "",
		"server.controlplaneprod.example.com":                  "",
		"karmada.k8scontrolplane.example.com":                  "",
		"open admin.productioncluster: no such file":           "",
		"open admin.productioncluster2: no such file":          "",
	} {
		if want == "" {
			want = text
		}
		if got := Tokens(text); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestJSONKeepsItsValue(t *testing.T) {
	if got, want := string(JSON([]byte("{\n\"a\u009b\": \"é\u202e😀\"}"))), "{\n"+`"a\u009b": "é\u202e😀"}`; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
