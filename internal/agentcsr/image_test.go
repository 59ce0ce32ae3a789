package agentcsr

import (
	"testing"
)

func TestImageRenews(t *testing.T) {
	for image, want := range map[string][2]bool{
		"agent:v1.14.9": {false, true}, "agent:v1.15.6": {false, true}, "agent:v1.15.7": {true, true}, "agent:v1.16.3": {false, true}, "agent:1.16.4": {true, true},
		"agent:v1.17.0": {false, true}, "agent:v1.17.1-acme.1": {true, true}, "agent:v1.18.0": {true, true}, "agent:v1.19.0-alpha.1": {true, true},
		"registry.example:5000/agent:v1.12.0@sha256:00": {false, true},
		"agent:v1.18.0-beta.0":                          {}, "agent:latest": {}, "agent": {}, "registry.example:5000/agent@sha256:00": {}, "agent:2026.1.1": {},
	} {
		renews, known := ImageRenews(image)
		if got := [2]bool{renews, known}; got != want {
			t.Errorf("%s: renews and known are %v, want %v", image, got, want)
		}
	}
}
