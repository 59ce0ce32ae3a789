//go:build !linux

package testutil

import "os/exec"

// dieWithParent has no equivalent here: a killed test binary leaves its children.
func dieWithParent(*exec.Cmd) {}
