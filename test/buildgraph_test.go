package test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"ramet/internal/app/server"
	ramet "ramet/sdk/go"
)

// inheritedTriggers also shows that a named context and a template with a tag work as sources.
func inheritedTriggers(t imageTest) {
	t.mustBuild("parent:v1", ramet.BuildOptions{Dockerfile: t.from() + "ONBUILD COPY --link a /triggered"})
	log := t.mustBuild("heir", ramet.BuildOptions{
		Dockerfile:    "FROM named\nENV V=base\nARG V=mine\nRUN echo $V $https_proxy >/arguments",
		NamedContexts: map[string]string{"named": "template:parent:v1"},
		Args:          map[string]string{"HTTPS_PROXY": "http://proxy.test"},
	}, file("a", "copied\n"))
	contains(t.T, log, "line 1: ONBUILD COPY --link a /triggered\n")
	equal(t.T, t.of("heir").run(`cat /triggered /arguments; echo "$V$https_proxy"`), "copied\nmine http://proxy.test\nbase")

	// The trigger would fail without a context, but it is not passed on.
	t.mustBuild("grandchild", ramet.BuildOptions{Dockerfile: "FROM template:heir"})
}

// parallelStages ends its build once both of its endless steps have begun.
func parallelStages(t imageTest) {
	const stage = "RUN echo begun; sleep %d\n"
	dockerfile := t.from() + fmt.Sprintf(stage, 1000) + t.from() + fmt.Sprintf(stage, 1001) + "COPY --from=0 /bin /copied"
	ctx, cancel := context.WithCancel(bounded(t.T))
	defer cancel()
	begun := 0
	_, err := t.s.Build(ctx, "parallel", ramet.BuildOptions{Dockerfile: dockerfile, Progress: func(p ramet.Progress) {
		if p.Text == "begun\n" {
			begun++
		}
		if begun == 2 {
			cancel()
		}
	}})
	equal(t.T, err, context.Canceled)
	t.awaitNoSandboxes()
}

func (t imageTest) awaitNoSandboxes() {
	eventually(t.T, "the build's sandboxes are gone", func() bool {
		running, err := t.s.List(bounded(t.T), ramet.Running)
		return err == nil && len(running) == 0
	})
}

func TestMoreStepsThanLayers(t *testing.T) {
	runImageTests(t, func(*server.Options) {}, map[string]func(imageTest){"copies": manyCopies})
}

func manyCopies(t imageTest) {
	const copies = 130
	dockerfile := t.from() + "RUN rm /bin/wget\n"
	for i := range copies {
		dockerfile += fmt.Sprintf("COPY a /many/%d\n", i)
	}
	options := ramet.BuildOptions{Dockerfile: dockerfile}
	t.mustBuild("many", options, file("a", "a\n"))
	equal(t.T, t.of("many").run("cat /many/* | wc -l; test ! -e /bin/wget"), itoa(copies))
	equal(t.T, strings.Count(t.mustBuild("many", options, file("a", "a\n")), "cached\n"), copies+1)
}
