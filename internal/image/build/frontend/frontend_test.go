package frontend

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/moby/buildkit/solver/pb"

	"ramet/internal/image/imageconfig"
	"ramet/internal/sys/errdefs"
)

// converted is a conversion in the test's own process, which only these tests' Dockerfiles are fit for.
type converted struct {
	*Graph
	err error
	// asked has the images that were resolved, in order of their names.
	asked []string
}

func convertWith(request Request, triggers func(image string) []string) converted {
	var c converted
	if c.err = request.check(); c.err != nil {
		return c
	}
	var mu sync.Mutex
	resolve := func(_ context.Context, name string) (imageconfig.Spec, error) {
		mu.Lock()
		defer mu.Unlock()
		c.asked = append(c.asked, name)
		var spec imageconfig.Spec
		spec.OnBuild = triggers(name)
		return spec, nil
	}
	c.Graph, c.err = convertInRounds(context.Background(), request, resolve, func(input attempt) (outcome, error) { return convert(input), nil })
	slices.Sort(c.asked)
	return c
}

func noTriggers(string) []string { return nil }

func mustConvert(t *testing.T, request Request) converted {
	t.Helper()
	c := convertWith(request, noTriggers)
	if c.err != nil {
		t.Fatal(c.err)
	}
	return c
}

func same(t *testing.T, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// steps describes the operations that a log shows.
func (c converted) steps() []string {
	var steps []string
	for _, op := range c.Ops {
		if !op.IsInternal {
			instruction := c.Instructions[op.Instruction]
			steps = append(steps, fmt.Sprintf("%d %s on %s", instruction.Line, instruction.Text, op.Base))
		}
	}
	return steps
}

func (c converted) lastCommand(t *testing.T) *pb.Meta {
	t.Helper()
	var op pb.Op
	if err := op.UnmarshalVT(c.Ops[c.Result].Definition); err != nil {
		t.Fatal(err)
	}
	return op.GetExec().GetMeta()
}

func TestOwnNamesWorkWhereverAnImageDoes(t *testing.T) {
	c := mustConvert(t, Request{Arguments: map[string]string{"TAG": "V1"}, Dockerfile: `ARG TAG
ARG BASE=template:My.App:$TAG
FROM oci:/srv/image AS first
FROM --platform=$BUILDPLATFORM \
  $BASE
COPY --from=first /a /a
COPY --from=upload:0123 /b /b
RUN --mount=from=template:a,target=/a --mount=type=bind,from=template:a:b,target=/b true
ONBUILD COPY --from=template:later:v2 /c /c`})
	same(t, c.asked, []string{"oci:/srv/image", "template:My.App:V1", "template:a", "template:a:b", "upload:0123"})
	same(t, c.steps()[:2], []string{"6 COPY --from=first /a /a on template:My.App:V1", "7 COPY --from=upload:0123 /b /b on template:My.App:V1"})
	same(t, c.Config.OnBuild, []string{"COPY --from=template:later:v2 /c /c"})
}

func TestOnlyTheTargetsStagesAreResolved(t *testing.T) {
	c := mustConvert(t, Request{Target: "Wanted", Dockerfile: `FROM unused AS unused
RUN --mount=type=cache,target=/c true
FROM python:3 AS wanted
RUN one
FROM later`})
	same(t, c.asked, []string{"docker.io/library/python:3"})
	same(t, c.steps(), []string{"4 RUN one on docker.io/library/python:3"})
	same(t, c.Instructions[c.Last].Line, 4)
}

func TestNamedContextsReplaceStagesAndImages(t *testing.T) {
	contexts := map[string]string{"tools": "template:tools:v1", "python:latest": "docker-image://a.test/python:3"}
	c := mustConvert(t, Request{Contexts: contexts, Dockerfile: "FROM debian AS tools\nRUN slow\nFROM python\nCOPY --from=tools /a /a"})
	same(t, c.asked, []string{"a.test/python:3", "template:tools:v1"})
	same(t, c.steps(), []string{"4 COPY --from=tools /a /a on a.test/python:3"})
}

func TestArguments(t *testing.T) {
	c := mustConvert(t, Request{
		Arguments:  map[string]string{"HTTPS_PROXY": "http://proxy.test", "UNDECLARED": "1"},
		Dockerfile: "FROM scratch\nENV V=base\nARG V=mine TARGETARCH\nRUN true",
	})
	command := c.lastCommand(t)
	same(t, command.Env[1:], []string{"V=mine", "TARGETARCH=" + runtime.GOARCH})
	same(t, command.ProxyEnv.HttpsProxy, "http://proxy.test")
	same(t, c.Config.Env[1:], []string{"V=base"})
}

func TestAURLHasTheRulesOfTheStageThatAddsIt(t *testing.T) {
	c := mustConvert(t, Request{Dockerfile: `FROM template:open AS open
ADD https://a.test/f /one
FROM template:closed
ADD --link https://a.test/f /two
COPY --from=open /one /`})
	var bases []string
	for _, op := range c.Ops {
		if op.IsInternal && len(op.Definition) > 0 {
			bases = append(bases, op.Base)
		}
	}
	same(t, bases, []string{"template:closed", "template:open"})
}

func TestOnlyATemplatesTriggersCanNameTemplates(t *testing.T) {
	triggers := func(image string) []string {
		if strings.Contains(image, "parent") {
			return []string{"COPY --from=template:private /a /a"}
		}
		return nil
	}
	c := convertWith(Request{Dockerfile: "FROM template:parent"}, triggers)
	same(t, c.steps(), []string{"1 ONBUILD COPY --from=template:private /a /a on template:parent"})
	same(t, c.asked, []string{"template:parent", "template:private"})
	same(t, c.Config.OnBuild, []string(nil))

	c = convertWith(Request{Dockerfile: "FROM a.test/parent"}, triggers)
	same(t, c.asked, []string{"a.test/parent:latest", "docker.io/library/template:private"})

	c = convertWith(Request{Dockerfile: "FROM template:parent", SkipsTriggers: true}, triggers)
	same(t, c.steps(), []string(nil))
}

func TestAnEndlessChainOfTriggersIsRefused(t *testing.T) {
	c := convertWith(Request{Dockerfile: "FROM a.test/a:x"}, func(image string) []string {
		return []string{"COPY --from=" + image + "x /a /a"}
	})
	if !errdefs.Is(c.err, errdefs.Invalid) {
		t.Errorf("got %v after resolving %q", c.err, c.asked)
	}
}

func TestALoopOfTriggersIsRefused(t *testing.T) {
	c := convertWith(Request{Dockerfile: "FROM a.test/a"}, func(string) []string { return []string{"COPY --from=a.test/a /a /a"} })
	if !errdefs.Is(c.err, errdefs.Invalid) || !strings.Contains(c.err.Error(), "copies from its own image") {
		t.Errorf("got %v", c.err)
	}
}

func TestRefusals(t *testing.T) {
	for want, request := range map[string]Request{
		"line 2: unknown instruction: RUNN":         {Dockerfile: "FROM scratch\nRUNN true"},
		"line 1: a: FROM is for linux/s390x":        {Dockerfile: "FROM --platform=linux/s390x a\nRUN true"},
		"variable expansion is not supported":       {Dockerfile: "FROM scratch\nCOPY --from=$A /a /a"},
		"circular dependency":                       {Dockerfile: "FROM scratch AS a\nCOPY --from=b / /\nFROM scratch AS b\nCOPY --from=a / /"},
		`target stage "none" could not be found`:    {Dockerfile: "FROM scratch", Target: "none"},
		"its syntax is a.test/other:1":              {Dockerfile: "\ufeff# syntax=a.test/other:1\r\nFROM scratch"},
		"send it as UTF-8":                          {Dockerfile: "F\x00R\x00O\x00M\x00"},
		"carriage returns alone":                    {Dockerfile: "FROM scratch\rENV A=1\r"},
		"has no FROM":                               {Dockerfile: "ARG A"},
		"has more than 2000 instructions":           {Dockerfile: strings.Repeat("FROM a\n", MaxInstructions+1)},
		`"./dir" is not docker-image://REFERENCE`:   {Dockerfile: "FROM a", Contexts: map[string]string{"a": "./dir"}},
		`"a b" is not the name of a stage or an im`: {Dockerfile: "FROM a", Contexts: map[string]string{"a b": "template:a"}},
	} {
		err := convertWith(request, noTriggers).err
		if !errdefs.Is(err, errdefs.Invalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestDockersOwnSyntaxIsAccepted(t *testing.T) {
	for _, name := range []string{"docker/dockerfile:1", "docker.io/docker/dockerfile:1.7-labs", "mirror.test/docker/dockerfile@sha256:0"} {
		mustConvert(t, Request{Dockerfile: "# syntax=" + name + "\nFROM scratch"})
	}
}

// FuzzAliases checks that aliases leave each instruction on its line. It converts nothing, since that needs a jail.
func FuzzAliases(f *testing.F) {
	f.Add("FROM \\\n template:a AS b\nCOPY --from=template:c:d \\\n a b\nRUN --mount=from=upload:e <<END\nFROM x\nEND\nONBUILD COPY --from=oci:/f a b")
	f.Fuzz(func(t *testing.T, text string) {
		file, err := parse(text)
		if err != nil || strings.Contains(text, "$") {
			return
		}
		changed, err := parse(make(aliases).inDockerfile(file, baseNamesOf(file, nil)))
		if err != nil {
			return
		}
		lines := func(file *dockerfile) (all []int) {
			for _, node := range file.syntax.AST.Children {
				all = append(all, node.StartLine)
			}
			return all
		}
		same(t, lines(changed), lines(file))
	})
}
