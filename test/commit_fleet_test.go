//go:build fleet

package test

import (
	"testing"

	ramet "ramet/sdk/go"
)

func TestFleetCommitsAndExportsOnAnyNode(t *testing.T) {
	fleet, a, b, c := startCluster(t)
	// One node makes all of the project's templates, so it has to fetch at least one of these two sandboxes.
	for _, n := range []*node{a, b} {
		source := fleet.boxOn(n, ramet.CreateOptions{})
		source.run("echo " + n.name + " >committed")
		must(t, errorOf(c.Commit(bounded(t), source.sandbox.Now(), "saved", ramet.CommitOptions{})))
		equal(t, c.box(ramet.CreateOptions{Template: "saved"}).run("cat committed"), n.name)
	}
	const export = "set -o pipefail; ramet image export saved - | cksum"
	equal(t, b.script("/", export), a.script("/", export))
}
