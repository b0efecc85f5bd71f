package ramet

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// History bounds the steps that a sandbox keeps. A zero field takes the server's default.
type History struct {
	MaxSteps int `json:"max_steps,omitempty"`
	MaxMiB   int `json:"max_mib,omitempty"`
}

// Step is a sandbox's whole state just after something was done in it.
type Step struct {
	Number int `json:"number"`
	// Kind is start, command, cell, merge, promote or rewind.
	Kind     string  `json:"kind"`
	Command  string  `json:"command"`
	Outcome  Outcome `json:"outcome,omitempty"`
	ExitCode int     `json:"exit_code"`
	// ProcessID is a command's, by which to read its output while the sandbox keeps that.
	ProcessID string `json:"process_id,omitempty"`
	// Available is false if its state could not be stored.
	Available bool      `json:"available"`
	CreatedAt time.Time `json:"created_at"`
}

// Steps returns the history of a sandbox that was created with one, oldest first.
func (s *Sandbox) Steps(ctx context.Context) ([]Step, error) {
	all := []Step{}
	for query := (url.Values{"limit": {"1000"}}); ; {
		var page struct {
			Steps []Step `json:"steps"`
			Next  int    `json:"next"`
		}
		if err := s.client.call(ctx, request{method: http.MethodGet, path: s.path() + "/steps", query: query}, &page); err != nil {
			return nil, err
		}
		if all = append(all, page.Steps...); page.Next == 0 {
			return all, nil
		}
		query.Set("from", strconv.Itoa(page.Next))
	}
}

// Rewind takes the sandbox's processes, memory and files to a step. The later steps stay.
func (s *Sandbox) Rewind(ctx context.Context, step int) (*Sandbox, error) {
	return s.client.sandboxCall(ctx, request{method: http.MethodPost, path: s.path() + "/rewind", json: map[string]int{"step": step}})
}
