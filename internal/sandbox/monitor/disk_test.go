package monitor

import (
	"testing"

	"ramet/internal/sandbox"
)

func TestOnlyAMachineThatGoesOnWritingOverruns(t *testing.T) {
	var o overrun
	for _, step := range []struct {
		what             string
		live, next, free int64
		tooMuch          bool
	}{
		{"the first look", 100, -1, 900, false},
		{"a write while there was room for a moment", 200, -1, 800, false},
		{"a write into room that was just freed", 300, -1, 800, false},
		{"another's write", 300, -1, 700, false},
		{"a save, which has copied layers", 400, 0, 600, false},
		{"a second write", 400, 10, 590, false},
		{"a third", 400, 20, 580, true},
	} {
		files := sandbox.Usage{"live": step.live << 20}
		if step.next >= 0 {
			files["next"] = step.next << 20
		}
		o = o.with(files, step.free<<20)
		if o.isTooMuch() != step.tooMuch {
			t.Fatalf("%s: %+v", step.what, o)
		}
	}
}
