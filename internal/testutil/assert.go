package testutil

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// Check fails the test on an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Must turns a call's results into its value, or a failure: Must(f())(t).
func Must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		Check(t, err)
		return value
	}
}

// Equal fails the test, with a diff, unless got is want.
func Equal[T any](t testing.TB, got, want T, opts ...cmp.Option) {
	t.Helper()
	if diff := cmp.Diff(want, got, opts...); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

// Contains fails the test unless text holds every phrase.
func Contains(t testing.TB, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Fatalf("want %q in:\n%s", phrase, text)
		}
	}
}

// Omits fails the test if text holds any of the phrases.
func Omits(t testing.TB, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if strings.Contains(text, phrase) {
			t.Fatalf("want no %q in:\n%s", phrase, text)
		}
	}
}

// Fails fails the test unless err is an error that holds every phrase.
func Fails(t testing.TB, err error, phrases ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("want an error with %q, got none", phrases)
	}
	Contains(t, err.Error(), phrases...)
}

// Eventually calls check until it returns nil. The limit is far beyond any
// healthy wait, so that a loaded machine fails nothing.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	Check(t, eventually(check))
}

func eventually(check func() error) error {
	deadline := time.Now().Add(2 * time.Minute)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		if err := check(); err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pause)
	}
}

// File writes content to a new temporary file and returns its path.
func File[T string | []byte](t testing.TB, name string, content T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	Check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}
