package steps

import (
	"encoding/json"
	"strings"

	"ramet/internal/guest/executor/plan"
	"ramet/internal/sys/errdefs"
)

// maxFailureBytes is more than the executor's longest error takes in JSON.
const maxFailureBytes = 4 << 10

// executorOutput passes a step's output on to the log, except for the error with which the executor may end it.
type executorOutput struct {
	log func(text string)
	// held is the end of the output so far, if that may be such an error or its beginning.
	held string
}

func (o *executorOutput) add(text string) {
	text = o.held + text
	o.held = ""
	start := strings.LastIndexByte(text, plan.FailureMark[0])
	if start >= 0 && mayBeFailure(text[start:]) {
		o.held = text[start:]
		text = text[:start]
	}
	if text != "" {
		o.log(text)
	}
}

func mayBeFailure(text string) bool {
	if len(text) > maxFailureBytes {
		return false
	}
	return strings.HasPrefix(text, plan.FailureMark) || strings.HasPrefix(plan.FailureMark, text)
}

// end returns the executor's error, if there is one. A command could have forged it, so it can only blame the build.
func (o *executorOutput) end() *errdefs.Error {
	var failure errdefs.Error
	encoded, isMarked := strings.CutPrefix(o.held, plan.FailureMark)
	if !isMarked || json.Unmarshal([]byte(encoded), &failure) != nil {
		if o.held != "" {
			o.log(o.held)
		}
		return nil
	}
	if failure.Code == errdefs.NoSpace {
		return errdefs.New(errdefs.NoSpace, "%s", failure.Message)
	}
	return errdefs.New(errdefs.Invalid, "%s", failure.Message)
}
