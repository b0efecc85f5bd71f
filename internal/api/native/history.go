package native

import (
	"context"
	"net/http"
	"time"

	"ramet/internal/sandbox"
)

// History bounds the steps that a sandbox keeps. The oldest go first.
type History struct {
	MaxSteps int `json:"max_steps,omitempty" minimum:"1" maximum:"10000" doc:"Default: 100"`
	MaxMiB   int `json:"max_mib,omitempty" minimum:"1" maximum:"1048576" doc:"Disk for all of them; the newest always stays. Default: 4096"`
}

// Step is a sandbox's whole state just after something was done in it.
type Step struct {
	Number    int       `json:"number"`
	Kind      string    `json:"kind" enum:"start,command,cell,merge,promote,rewind"`
	Command   string    `json:"command" doc:"The first 1,000 characters of the command or the code"`
	Outcome   string    `json:"outcome,omitempty" doc:"That of the command or the cell"`
	ExitCode  *int      `json:"exit_code,omitempty" doc:"A command's"`
	ProcessID string    `json:"process_id,omitempty" doc:"A command's, by which to read its output while the sandbox keeps that"`
	Available bool      `json:"available" doc:"False if there was no room for its state, or the server was killed first"`
	CreatedAt time.Time `json:"created_at"`
}

// StepList is one page of steps, oldest first.
type StepList struct {
	Steps []Step `json:"steps"`
	Next  int    `json:"next,omitempty" doc:"Pass this as from to get the next page"`
}

// Rewind names the step to go to.
type Rewind struct {
	Step int `json:"step" minimum:"0"`
}

// Promote names the sandbox to take over.
type Promote struct {
	Into string `json:"into,omitempty" maxLength:"63" doc:"An ancestor. Default: the parent"`
}

func (s *server) registerHistory() {
	route(s, operation("listSteps", http.MethodGet, "/sandboxes/{id}/steps", http.StatusOK, "List a sandbox's history"), s.listSteps)
	route(s, operation("rewind", http.MethodPost, "/sandboxes/{id}/rewind", http.StatusOK, "Take a sandbox's processes, memory and files to one of its steps"),
		func(ctx context.Context, in *struct {
			InSandbox
			Body Rewind
		}) (*body[Sandbox], error) {
			return described(s.Sandboxes.Rewind(ctx, caller(ctx).Project, in.ID, in.Body.Step))
		})
	route(s, operation("promote", http.MethodPost, "/sandboxes/{id}/promote", http.StatusOK, "Have a fork go on under its parent's id, name and token"),
		func(ctx context.Context, in *struct {
			InSandbox
			Body *Promote
		}) (*body[Sandbox], error) {
			return described(s.Sandboxes.Promote(ctx, caller(ctx).Project, in.ID, orZero(in.Body).Into))
		})
}

func (s *server) listSteps(ctx context.Context, in *struct {
	InSandbox
	From  int `query:"from" minimum:"0"`
	Limit int `query:"limit" minimum:"1" maximum:"1000" default:"100"`
}) (*body[StepList], error) {
	steps, err := s.Sandboxes.Steps(ctx, caller(ctx).Project, in.ID, in.From, in.Limit+1)
	list := StepList{Steps: []Step{}}
	if len(steps) > in.Limit {
		steps, list.Next = steps[:in.Limit], steps[in.Limit].Number
	}
	for _, step := range steps {
		described := Step{Number: step.Number, Kind: string(step.Kind), Command: step.Command, Outcome: step.Outcome, Available: step.Snapshot != "", CreatedAt: step.CreatedAt}
		if step.Kind == sandbox.CommandStep {
			described.ExitCode, described.ProcessID = &step.ExitCode, step.ProcessID
		}
		list.Steps = append(list.Steps, described)
	}
	return &body[StepList]{list}, err
}
