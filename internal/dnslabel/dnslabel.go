// Package dnslabel checks the names that people give for namespaces and clusters.
package dnslabel

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation"
)

// Check returns an error that names the field, unless value is a DNS label.
func Check(field, value string) error {
	if problems := validation.IsDNS1123Label(value); len(problems) > 0 {
		return fmt.Errorf("%s %q: %s", field, value, problems[0])
	}
	return nil
}

// CheckOptional is Check for a field that may be empty.
func CheckOptional(field, value string) error {
	if value == "" {
		return nil
	}
	return Check(field, value)
}
