package api

import (
	"net/http"
	"time"

	"ramet/internal/fleet/routing"
	"ramet/internal/sandbox"
)

// AttemptOf reads what an edge says about its attempt at a create. It returns the zero attempt for a request that has
// not come through an edge.
func AttemptOf(r *http.Request) sandbox.Attempt {
	const longestID = 64
	id := r.Header.Get(routing.AttemptHeader)
	if id == "" {
		return sandbox.Attempt{}
	}
	wait, _ := time.ParseDuration(r.Header.Get(routing.QueueHeader)) // Zero means the default.
	return sandbox.Attempt{ID: id[:min(len(id), longestID)], QueueTimeout: wait}
}
