package template

import (
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"
	mode "github.com/tonistiigi/dchapes-mode"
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
		parsed, err := parser.Parse(strings.NewReader(dockerfile))
		if err != nil {
			return
		}
		stages, _, err := instructions.Parse(parsed.AST, nil)
		if err != nil {
			return
		}
		if len(stages) != 1 || len(stages[0].Commands) != 4 {
			t.Fatalf("%q has changed the instructions", text)
		}
		expand := func(word string) (string, error) {
			expanded, _, err := shell.NewLex(parsed.EscapeToken).ProcessWord(word, shell.EnvsFromSlice(nil))
			return expanded, err
		}
		commands := stages[0].Commands
		for _, command := range commands[1:] {
			if command.(instructions.SupportsSingleWordExpansion).Expand(expand) != nil {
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

func TestAStepsModeIsSymbolic(t *testing.T) {
	for _, bits := range []fs.FileMode{0, 0o640, 0o755, 0o777} {
		set, err := mode.ParseWithUmask(symbolicMode(fmt.Sprintf("%o", uint32(bits))), 0)
		if err != nil {
			t.Fatal(err)
		}
		if got := set.Apply(0o537); got != bits {
			t.Errorf("%v has become %v", bits, got)
		}
	}
	set, _ := mode.ParseWithUmask(symbolicMode("7000"), 0)
	if got := set.Apply(0); got != fs.ModeSetuid|fs.ModeSetgid|fs.ModeSticky {
		t.Errorf("7000 has become %v", got)
	}
}
