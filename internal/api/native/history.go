package native

import (
	"context"
	"net/http"
	"time"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/project/apikey"
	"ramet/internal/sandbox"
)

// History bounds the steps that a sandbox keeps. The oldest go first.
type History struct {
	MaxSteps int `json:"max_steps,omitempty" minimum:"1" maximum:"10000" doc:"Default: 100"`
	MaxMiB   int `json:"max_mib,omitempty" minimum:"1" maximum:"1048576" doc:"Disk for what they hold besides the newest, which always stays. Default: 4096"`
}

// Step is a sandbox's whole state just after something was done in it.
type Step struct {
	Number          int       `json:"number"`
	Kind            string    `json:"kind" enum:"start,command,cell,merge,promote,rewind,changes"`
	Command         string    `json:"command" doc:"The first 1,000 characters of the command or the code"`
	Outcome         string    `json:"outcome,omitempty" doc:"That of the command or the cell"`
	ExitCode        *int      `json:"exit_code,omitempty" doc:"A command's"`
	ProcessID       string    `json:"process_id,omitempty" doc:"A command's, by which to read its output while the sandbox keeps that"`
	Available       bool      `json:"available" doc:"False if its state could not be stored"`
	NotStoredReason string    `json:"not_stored_reason,omitempty" enum:"no_space,save_failed,server_stopped,node_lost,unknown" doc:"Why it is not available"`
	NotStoredDetail string    `json:"not_stored_detail,omitempty" doc:"The same in words"`
	Bytes           *int64    `json:"bytes,omitempty" doc:"The disk space that it has added to the earlier steps. Absent unless it has reached the disk."`
	CreatedAt       time.Time `json:"created_at"`
}

// DroppedSteps is a run of steps that one limit has dropped.
type DroppedSteps struct {
	First   int        `json:"first"`
	Last    int        `json:"last"`
	Limit   string     `json:"limit" enum:"max_steps,max_mib,unknown" doc:"It is unknown before the last 32 runs, and for what an older server has dropped"`
	Detail  string     `json:"detail" doc:"The same in words"`
	FirstAt *time.Time `json:"first_at,omitempty" doc:"When the run began. Absent if its limit is unknown."`
	LastAt  *time.Time `json:"last_at,omitempty" doc:"When the run last grew"`
}

// StepList is one page of steps, oldest first.
type StepList struct {
	Steps   []Step         `json:"steps"`
	Dropped []DroppedSteps `json:"dropped,omitempty" doc:"The steps that this page would have begun with, had they been kept"`
	Next    int            `json:"next,omitempty" doc:"Pass this as from to get the next page"`
}

// Rewind names the step to go to.
type Rewind struct {
	Step int `json:"step" minimum:"0"`
}

// Promote names the sandbox to take over.
type Promote struct {
	Into string `json:"into,omitempty" maxLength:"63" doc:"An ancestor. Default: the parent"`
}

type historyRoutes struct{ *server }

func (s historyRoutes) register() {
	register(s, s.listSteps, route{
		ID: "listSteps", Pattern: "GET /sandboxes/{id}/steps", Status: http.StatusOK,
		Scope: apikey.Sandboxes, Routing: routing.ToSandbox,
		Summary: "List a sandbox's history",
	})
	register(s, s.rewind, route{
		ID: "rewind", Pattern: "POST /sandboxes/{id}/rewind", Status: http.StatusOK,
		Scope: apikey.Sandboxes, Routing: routing.ToSandbox,
		Summary: "Take a sandbox's processes, memory and files to one of its steps",
	})
	register(s, s.promote, route{
		ID: "promote", Pattern: "POST /sandboxes/{id}/promote", Status: http.StatusOK,
		Scope: apikey.Sandboxes, Routing: routing.ToSandbox,
		Summary: "Have a fork go on under its parent's id, name and token",
	})
}

type listStepsInput struct {
	InSandbox
	From  int `query:"from" minimum:"0"`
	Limit int `query:"limit" minimum:"1" maximum:"1000" default:"100"`
}

func (s historyRoutes) listSteps(ctx context.Context, in *listStepsInput) (*body[StepList], error) {
	found, err := s.History.Steps(ctx, projectOf(ctx), in.ID, in.From, in.Limit+1)
	if err != nil {
		return nil, err
	}
	page, more := api.CutPage(found.Steps, in.Limit)
	list := StepList{Steps: api.Map(page, describeStep)}
	if more {
		list.Next = found.Steps[in.Limit].Number
	}
	for _, drop := range found.Dropped {
		list.Dropped = append(list.Dropped, describeDrop(drop, found.Retention))
	}
	return reply(list), nil
}

type rewindInput struct {
	InSandbox
	Body Rewind
}

func (s historyRoutes) rewind(ctx context.Context, in *rewindInput) (*body[Sandbox], error) {
	record, err := s.Branches.Rewind(ctx, projectOf(ctx), in.ID, in.Body.Step)
	return s.replySandbox(ctx, record, err)
}

type promoteInput struct {
	InSandbox
	Body *Promote
}

func (s historyRoutes) promote(ctx context.Context, in *promoteInput) (*body[Sandbox], error) {
	record, err := s.Branches.Promote(ctx, projectOf(ctx), in.ID, orZero(in.Body).Into)
	return s.replySandbox(ctx, record, err)
}

func describeStep(step sandbox.Step) Step {
	described := Step{Number: step.Number, Kind: string(step.Kind), Command: step.Command, Outcome: step.Outcome, Available: step.Snapshot != "", CreatedAt: step.CreatedAt}
	if step.Kind == sandbox.CommandStep {
		described.ExitCode = &step.ExitCode
		described.ProcessID = step.ProcessID
	}
	if !described.Available {
		described.NotStoredReason = string(step.Failure)
		described.NotStoredDetail = step.WhyNotStored()
	} else if step.Settled {
		described.Bytes = &step.Bytes
	}
	return described
}

func describeDrop(drop sandbox.Drop, of sandbox.Retention) DroppedSteps {
	described := DroppedSteps{First: drop.First, Last: drop.Last, Limit: "unknown", Detail: drop.Why(of)}
	if drop.Limit != "" {
		described.Limit = string(drop.Limit)
		described.FirstAt = &drop.FirstAt
		described.LastAt = &drop.LastAt
	}
	return described
}
