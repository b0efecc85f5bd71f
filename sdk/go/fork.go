package ramet

import (
	"cmp"
	"context"
	"net/http"
	"time"
)

// ForkOptions describes the copies of a sandbox.
type ForkOptions struct {
	// Count is 1 by default, and at most 100.
	Count int `json:"count,omitempty"`
	// Step, if set, is one of the history to fork from, in place of the present.
	Step *int `json:"step,omitempty"`
	// Group is by default the parent's.
	Group string `json:"group,omitempty"`
	// RepeatRandom has each child's interpreters draw the same random numbers as the parent's.
	RepeatRandom bool `json:"repeat_random,omitempty"`
	// TTL is by default what the parent has left, and at least five minutes.
	TTL time.Duration `json:"-"`
	// IdempotencyKey makes a second Fork with it return the first one's sandboxes.
	IdempotencyKey string `json:"-"`
}

// Fork returns copies that carry on from the sandbox's present state: its
// processes, memory and files. The sandbox itself runs on.
func (s *Sandbox) Fork(ctx context.Context, options ForkOptions) ([]*Sandbox, error) {
	var answer struct {
		Sandboxes []*Sandbox `json:"sandboxes"`
	}
	err := s.client.call(ctx, request{
		method: http.MethodPost, path: s.path() + "/fork", idempotencyKey: cmp.Or(options.IdempotencyKey, newIdempotencyKey()),
		json: struct {
			ForkOptions
			TTL int64 `json:"ttl_ms,omitempty"`
		}{options, milliseconds(options.TTL)},
	}, &answer)
	for _, child := range answer.Sandboxes {
		child.client = s.client
	}
	return answer.Sandboxes, err
}

// PromoteOptions names the sandbox to take over.
type PromoteOptions struct {
	// Into is an ancestor, by default the parent.
	Into string `json:"into,omitempty"`
}

// Promote has a fork go on as its parent, and returns that. The parent keeps its
// id, name and token, and gets the fork's processes, memory and files for its own.
func (s *Sandbox) Promote(ctx context.Context, options PromoteOptions) (*Sandbox, error) {
	return s.client.sandboxCall(ctx, request{method: http.MethodPost, path: s.path() + "/promote", json: options})
}
