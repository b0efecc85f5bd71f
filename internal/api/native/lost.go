package native

import (
	"encoding/json"
	"net/http"
	"regexp"

	"ramet/internal/api"
)

var runsCommand = regexp.MustCompile(`^` + prefix + `/sandboxes/[^/]+/(exec|exec/stream|processes/[^/]+/output)$`)

// IfLost returns what gives a command its outcome if its node is lost while it runs, or nil for another kind of request.
func IfLost(r *http.Request) func(w http.ResponseWriter, begun bool) {
	route := runsCommand.FindStringSubmatch(r.URL.Path)
	if route == nil {
		return nil
	}
	return func(w http.ResponseWriter, begun bool) {
		exit := Exit{Outcome: "sandbox_lost", ExitCode: -1, Detail: "its node was lost"}
		var answer any = OutputEvent{Type: "exit", Exit: &exit}
		if route[1] == "exec" && begun {
			panic(http.ErrAbortHandler)
		} else if route[1] == "exec" {
			w.Header().Set("Content-Type", "application/json")
			answer = ExecResult{ExecSummary: ExecSummary{Exit: exit}}
		} else if !begun {
			api.StartStream(w, api.NDJSON)
		}
		_ = json.NewEncoder(w).Encode(answer) // The client may have gone.
	}
}
