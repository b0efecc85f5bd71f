//go:build race

package engine_test

import "flag"

// SQLite is ten times slower under the race detector, so the seeded tests make a quarter of their usual runs.
// The flag -rapid.checks still overrides this.
func init() {
	if err := flag.Set("rapid.checks", "25"); err != nil {
		panic(err)
	}
}
