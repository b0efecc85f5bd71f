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
	// MaxMiB bounds what they hold besides the newest, which always stays.
	MaxMiB int `json:"max_mib,omitempty"`
}

// Step is a sandbox's whole state just after something was done in it.
type Step struct {
	Number int `json:"number"`
	// Kind is start, command, cell, merge, promote or rewind; or changes, for what the file routes, a terminal or a background program had changed.
	Kind     string  `json:"kind"`
	Command  string  `json:"command"`
	Outcome  Outcome `json:"outcome,omitempty"`
	ExitCode int     `json:"exit_code"`
	// ProcessID is a command's, by which to read its output while the sandbox keeps that.
	ProcessID string `json:"process_id,omitempty"`
	// Available is false if its state could not be stored.
	Available bool `json:"available"`
	// NotStoredReason is then no_space, save_failed, server_stopped, node_lost or unknown. NotStoredDetail says it in words.
	NotStoredReason string `json:"not_stored_reason,omitempty"`
	NotStoredDetail string `json:"not_stored_detail,omitempty"`
	// Bytes is the disk space that it has added to the earlier steps. It is nil unless it has reached the disk.
	Bytes     *int64    `json:"bytes,omitempty"`
	CreatedAt time.Time `json:"created_at"`
}

// DroppedSteps is a run of steps that one limit has dropped.
type DroppedSteps struct {
	First int `json:"first"`
	Last  int `json:"last"`
	// Limit is max_steps, max_mib or unknown. Detail says it in words.
	Limit  string `json:"limit"`
	Detail string `json:"detail"`
	// FirstAt and LastAt are when the run began, and when it last grew. They are zero if its limit is unknown.
	FirstAt time.Time `json:"first_at,omitzero"`
	LastAt  time.Time `json:"last_at,omitzero"`
}

// Timeline is all of a sandbox's history: the steps that were dropped, and those that are kept. Each list has the oldest first.
type Timeline struct {
	Dropped []DroppedSteps `json:"dropped"`
	Steps   []Step         `json:"steps"`
}

// Steps returns the history of a sandbox that was created with one, oldest first.
func (s *Sandbox) Steps(ctx context.Context) ([]Step, error) {
	timeline, err := s.Timeline(ctx)
	return timeline.Steps, err
}

// Timeline is Steps, and also says which steps were dropped, when and why.
func (s *Sandbox) Timeline(ctx context.Context) (Timeline, error) {
	all := Timeline{Dropped: []DroppedSteps{}, Steps: []Step{}}
	for query := (url.Values{"limit": {"1000"}}); ; {
		var page struct {
			Timeline
			Next int `json:"next"`
		}
		if err := s.client.call(ctx, request{method: http.MethodGet, path: s.path() + "/steps", query: query}, &page); err != nil {
			return Timeline{}, err
		}
		all.Dropped = append(all.Dropped, page.Dropped...)
		all.Steps = append(all.Steps, page.Steps...)
		if page.Next == 0 {
			return all, nil
		}
		query.Set("from", strconv.Itoa(page.Next))
	}
}

// Rewind takes the sandbox's processes, memory and files to a step. The later steps stay.
func (s *Sandbox) Rewind(ctx context.Context, step int) (*Sandbox, error) {
	return s.client.sandboxCall(ctx, request{method: http.MethodPost, path: s.path() + "/rewind", json: map[string]int{"step": step}})
}
