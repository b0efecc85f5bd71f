package template

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
)

// FuzzSteps checks that a step's text is never read as more of a Dockerfile.
func FuzzSteps(f *testing.F) {
	for _, seed := range []string{"plain", `a "b" \`, "<<END", "a\nRUN b", "# x", "--from=a", "[", " a=b "} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		dockerfile, err := dockerfileOf("scratch", []Step{{Run: text}, {Env: map[string]string{"A": text}}, {WorkDir: text}, {Copy: []string{text}, To: "/"}})
		if err != nil || strings.Contains(text, "$") || !utf8.ValidString(text) {
			return
		}
		r, err := parseDockerfile(dockerfile)
		if err != nil {
			return
		} else if len(r.stages) != 1 || len(r.stages[0].Commands) != 4 {
			t.Fatalf("%q has changed the instructions", text)
		}
		commands := r.stages[0].Commands
		for _, command := range commands[1:] {
			if command.(instructions.SupportsSingleWordExpansion).Expand(func(word string) (string, error) { return (&builder{recipe: r}).expand(word, nil) }) != nil {
				return
			}
		}
		for i, got := range []string{
			commands[0].(*instructions.RunCommand).CmdLine[2], commands[1].(*instructions.EnvCommand).Env[0].Value,
			commands[2].(*instructions.WorkdirCommand).Path, commands[3].(*instructions.CopyCommand).SourcePaths[0],
		} {
			if got != text {
				t.Fatalf("step %d has %q for %q", i, got, text)
			}
		}
	})
}
