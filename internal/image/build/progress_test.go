package build

import (
	"strings"
	"testing"

	"ramet/internal/image/build/frontend"
)

func TestOutputFollowsTheTitleOfItsInstruction(t *testing.T) {
	graph := &frontend.Graph{
		Instructions: []frontend.Instruction{
			{Line: 1, Text: "FROM a", Previous: frontend.None},
			{Line: 2, Text: "ENV A=1", Number: 1, Previous: 0},
			{Line: 3, Text: "RUN one", Number: 2, Previous: 1},
			{Line: 4, Text: "FROM b", Previous: frontend.None},
			{Line: 5, Text: "RUN two", Number: 1, Previous: 3},
			{Line: 6, Text: "USER c", Number: 2, Previous: 4},
		},
		Ops: []frontend.Op{{Instruction: 2}, {Instruction: 4}},
	}
	var log strings.Builder
	add := func(text string) { log.WriteString(text + "|") }
	p := newProgress(&Log{Begin: func(title string, _ int) { add(title) }, Output: add, ShowsLines: true}, graph)
	p.begin(2)
	p.output(4, "2a")
	p.output(4, "2b")
	p.output(2, "1a")
	p.begin(5)
	const want = "line 2: ENV A=1|line 3: RUN one|line 5: RUN two|2a|2b|line 3: RUN one (continued)|1a|line 6: USER c|"
	if log.String() != want {
		t.Errorf("got %s", log.String())
	}
}
