//go:build soak

package test

import (
	"fmt"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"ramet/internal/app/server"
	ramet "ramet/sdk/go"
)

func TestAChainOfCommitsOutgrowsTheLimitOnLayers(t *testing.T) {
	runImageTests(t, func(*server.Options) {}, map[string]func(imageTest){"200 commits": chainOfCommits})
}

func chainOfCommits(t imageTest) {
	const commits = 200
	source := ramet.CreateOptions{Image: t.registry.push("chain", imageOf(t.T, v1.Config{Cmd: []string{"serve"}}, t.base))}
	for i := range commits {
		b := t.box(source)
		b.run(fmt.Sprintf("mkdir -p /all /last; echo %d >/all/%[1]d; rm -f /last/*; ln /all/%[1]d /last/%[1]d; echo %[1]d >>/log", i))
		must(t.T, errorOf(t.s.Commit(bounded(t.T), b.sandbox.Now(), "chain", ramet.CommitOptions{})))
		must(t.T, b.sandbox.Delete(bounded(t.T)))
		source = ramet.CreateOptions{Template: "chain"}
	}
	got := t.of("chain").run("cat /all/* | sort -n | sha256sum >/tmp/all; sha256sum </log | cat - /tmp/all | sort -u | wc -l; wc -l </log; stat -c '%n %h' /last/* /all/7")
	equal(t.T, got, "1\n200\n/last/199 2\n/all/7 1")
	contains(t.T, t.exportedConfig("chain"), `"Cmd":["serve"]`)
}
