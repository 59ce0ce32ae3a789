// Package test holds the tests that span packages: the install paths side by
// side, faults, fleets, benchmarks, distribution, and Karmada's real programs.
package test
