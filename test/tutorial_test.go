package test

import (
	"regexp"
	"strings"
	"testing"
)

// exchange is a command that a page shows after a prompt, with the output that it shows below.
type exchange struct {
	command string
	output  string
}

var consoleBlock = regexp.MustCompile("(?s)```console\n(.*?)```")

// exchangesIn returns the exchanges of all console blocks of a page, in order.
func exchangesIn(page string) []exchange {
	var exchanges []exchange
	for _, block := range consoleBlock.FindAllStringSubmatch(page, -1) {
		for _, text := range strings.Split("\n"+block[1], "\n$ ")[1:] {
			command, output, _ := strings.Cut(text, "\n")
			exchanges = append(exchanges, exchange{command: command, output: output})
		}
	}
	return exchanges
}

// matches reports whether a command's real output is what the page shows. There, "..." stands for some text within a line.
// The width of a table's columns depends on such text, so runs of spaces count as one.
func (e exchange) matches(output string) bool {
	pattern := regexp.QuoteMeta(squeezeSpaces(e.output))
	pattern = strings.ReplaceAll(pattern, regexp.QuoteMeta("..."), ".+")
	return regexp.MustCompile("^" + pattern + "$").MatchString(squeezeSpaces(output))
}

func squeezeSpaces(text string) string {
	var lines []string
	for line := range strings.Lines(strings.TrimSpace(text)) {
		lines = append(lines, strings.Join(strings.Fields(line), " "))
	}
	return strings.Join(lines, "\n")
}

// The commands run in one shell, as a reader's would, since later ones use the variables that earlier ones set.
func TestTutorial(t *testing.T) {
	const separator = "--- end of output ---"
	exchanges := exchangesIn(textOf(t, "../docs/tutorial.md"))
	if len(exchanges) == 0 {
		t.Fatal("the tutorial has no commands")
	}
	var script strings.Builder
	for _, shown := range exchanges {
		script.WriteString(shown.command + "\necho " + separator + "\n")
	}

	s := startServer(t)
	outputs := strings.Split(s.script(t.TempDir(), script.String()), separator)
	equal(t, len(outputs), len(exchanges)+1)
	for i, shown := range exchanges {
		if !shown.matches(outputs[i]) {
			t.Errorf("$ %s\nprinted:\n%s\nbut the tutorial shows:\n%s", shown.command, strings.TrimSpace(outputs[i]), shown.output)
		}
	}
	equal(t, s.script("/", "ramet ls --json"), "[]")
}
