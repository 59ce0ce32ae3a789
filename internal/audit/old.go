// Package audit finds where the generator is not held to its mode.
package audit

import (
	"github.com/karmadabootstrap/karmada-bootstrap/rbac"
)

// OLD
var Generator = rbac.AuditGenerator
