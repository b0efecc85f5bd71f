package steps

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"ramet/internal/guest/executor/plan"
	"ramet/internal/sys/errdefs"
)

func readOutput(text string) (log string, failure *errdefs.Error) {
	var logged strings.Builder
	output := &executorOutput{log: func(text string) { logged.WriteString(text) }}
	for i := range len(text) {
		output.add(text[i : i+1])
	}
	failure = output.end()
	return logged.String(), failure
}

func TestTheExecutorsErrorStaysOutOfTheLog(t *testing.T) {
	for code, want := range map[string]errdefs.Code{"no_space": errdefs.NoSpace, "unauthenticated": errdefs.Invalid} {
		log, failure := readOutput("a\x00b" + plan.FailureMark + `{"code":"` + code + `","message":"why"}`)
		if diff := cmp.Diff([]any{"a\x00b", errdefs.New(want, "why")}, []any{log, failure}); diff != "" {
			t.Error(code, diff)
		}
	}
}

func FuzzExecutorOutput(f *testing.F) {
	f.Add("a\x00")
	f.Add(plan.FailureMark + "{")
	f.Add(plan.FailureMark + strings.Repeat("a", maxFailureBytes))
	f.Fuzz(func(t *testing.T, text string) {
		log, failure := readOutput(text)
		if failure == nil && log != text {
			t.Errorf("the log of %q is %q", text, log)
		}
	})
}
