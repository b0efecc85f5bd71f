package mcp

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	ramet "ramet/sdk/go"
)

type forkInput struct {
	Count int  `json:"count,omitempty" jsonschema:"How many copies, up to 100. Default: 1."`
	Step  *int `json:"step,omitempty" jsonschema:"A step from list_steps to copy, in place of the present state."`
	inSandbox
}

type promoteInput struct {
	Sandbox string `json:"sandbox" jsonschema:"The id of the fork to keep."`
	Into    string `json:"into,omitempty" jsonschema:"An older ancestor to take over. Default: the fork's parent."`
}

type deleteInput struct {
	Sandbox string `json:"sandbox" jsonschema:"The id or name of the sandbox to delete."`
}

type paged struct {
	Offset int64 `json:"offset,omitempty" jsonschema:"Only to go on with an answer that was cut: the offset that it gave."`
}

type stepsInput struct {
	paged
	inSandbox
}

type rewindInput struct {
	Step int `json:"step" jsonschema:"A number from list_steps. To undo a command, give the step before it. To undo the edits since the newest step, give that one."`
	inSandbox
}

func (t toolbox) addBranches() {
	addSandboxTool(t, "fork_sandbox", "Fork a sandbox", adds,
		"Copy a sandbox in a moment, with its files, running processes and interpreter variables, and return the copies' ids. "+
			`Each then goes its own way: pass its id as "sandbox" to the other tools. The original runs on unchanged.`, t.fork)
	addTool(t, "promote_fork", "Keep a fork", replaces,
		"Keep a fork's work: its parent gets the fork's files, processes and variables in place of its own. "+
			"The parent keeps its id, and the fork's id ends.", t.promote)
	addTool(t, "list_sandboxes", "List the sandboxes", looks, "List the default sandbox, and the forks that were made here.", t.list)
	addTool(t, "delete_sandbox", "Delete a sandbox", replaces, "Delete a sandbox for good, such as a fork that is no longer needed.", t.delete)
	addSandboxTool(t, "list_steps", "List the steps", looks,
		"List a sandbox's history, newest first. Each run_command and run_code leaves a numbered step: the whole state just after it. "+
			"Step 0 is the start. What write_file, edit_file or a background process changes becomes a step of the kind changes, just before anything could destroy it. "+
			"The oldest steps are dropped, and the list says why.", listSteps)
	addSandboxTool(t, "resume_sandbox", "Resume a sandbox after a loss", adds,
		"Only for a sandbox that says that it has lost its latest work: go on from its last save.", resume)
	addSandboxTool(t, "rewind_sandbox", "Rewind a sandbox", replaces,
		"Take a sandbox's files, processes and variables to how they were just after one of its steps. "+
			"The present state is kept as a step first, so you can also go forward again.", rewind)
}

func (t toolbox) fork(ctx context.Context, sandbox *ramet.Sandbox, in forkInput, a *answer) error {
	group, err := t.liveGroup(ctx)
	if err != nil {
		return err
	}
	forks, err := sandbox.Fork(ctx, ramet.ForkOptions{Count: in.Count, Step: in.Step, Group: group, TTL: longestTTL})
	if err != nil {
		return err
	}
	a.line("Forks of %s:", sandbox.ID)
	for _, fork := range forks {
		t.reach.add(fork.ID)
		a.line("%s", fork.ID)
	}
	return nil
}

func (t toolbox) promote(ctx context.Context, in promoteInput, a *answer) error {
	fork, err := t.sandboxNamed(ctx, in.Sandbox)
	if err != nil {
		return err
	}
	described, err := t.client.Get(ctx, fork.ID)
	if err != nil {
		return err
	}
	// The sandbox that was given may itself be a fork, of one that was not.
	into := cmp.Or(in.Into, described.ParentID)
	if into == "" {
		return fmt.Errorf("sandbox %s is no fork, so it has no parent to take over", fork.ID)
	}
	ancestor, err := t.sandboxNamed(ctx, into)
	if err != nil {
		return err
	}
	if _, err := fork.Promote(ctx, ramet.PromoteOptions{Into: ancestor.ID}); err != nil {
		return err
	}
	a.line("%s now has the files, processes and variables of %s, whose id has ended.", t.label(ancestor), in.Sandbox)
	return nil
}

func (t toolbox) label(sandbox *ramet.Sandbox) string {
	if _, id := t.current(); sandbox.ID == cmp.Or(id, t.reach.given()) {
		return sandbox.ID + " (the default sandbox)"
	}
	return sandbox.ID
}

func (t toolbox) list(ctx context.Context, in paged, a *answer) error {
	all, err := t.ownSandboxes(ctx)
	if err != nil {
		return err
	}
	if len(all) == 0 {
		a.line("There are none. The default sandbox is made on first use.")
	}
	var list []byte
	for _, s := range all {
		origin := "from " + cmp.Or(s.Template, s.Image)
		if s.ParentID != "" {
			origin = "a fork of " + s.ParentID
		}
		list = fmt.Appendf(list, "%s: %s, %s\n", t.label(s), origin, withDetail(string(s.State), s.EndDetail))
	}
	return a.pageOf(list, in.Offset)
}

// ownSandboxes describes the sandbox that was given, and then those that were made here, oldest first.
func (t toolbox) ownSandboxes(ctx context.Context) ([]*ramet.Sandbox, error) {
	var all []*ramet.Sandbox
	if t.options.Sandbox != "" {
		given, err := t.givenSandbox(ctx)
		if err != nil {
			return nil, err
		}
		described, err := t.client.Get(ctx, given.ID)
		if err != nil {
			return nil, err
		}
		all = append(all, described)
	}
	group, _ := t.current()
	if group == "" {
		return all, nil
	}
	made, err := t.client.Find(ctx, ramet.Filter{Group: group, State: ramet.AnyState})
	if err != nil {
		return nil, err
	}
	slices.Reverse(made)
	return append(all, made...), nil
}

func (t toolbox) delete(ctx context.Context, in deleteInput, a *answer) error {
	sandbox, err := t.sandboxNamed(ctx, in.Sandbox)
	if err != nil {
		return err
	}
	if err := sandbox.Delete(ctx); err != nil {
		return err
	}
	t.forget(sandbox.ID)
	a.line("Deleted %s.", in.Sandbox)
	return nil
}

func listSteps(ctx context.Context, sandbox *ramet.Sandbox, in stepsInput, a *answer) error {
	timeline, err := sandbox.Timeline(ctx)
	if err != nil {
		return err
	}
	var list []byte
	for _, step := range slices.Backward(timeline.Steps) {
		list = fmt.Appendf(list, "%d: %s", step.Number, step.Kind)
		if step.Command != "" {
			list = fmt.Appendf(list, " %.100q", step.Command)
		}
		if step.Outcome == ramet.Exited {
			list = fmt.Appendf(list, ", exit code %d", step.ExitCode)
		} else if step.Outcome != "" {
			list = fmt.Appendf(list, ", %s", step.Outcome)
		}
		if !step.Available {
			list = fmt.Appendf(list, ", not stored: %s", cmp.Or(step.NotStoredDetail, "the server does not say why"))
		} else if step.Bytes != nil {
			list = fmt.Appendf(list, ", %.1f MiB", float64(*step.Bytes)/(1<<20))
		}
		list = append(list, '\n')
	}
	for _, drop := range slices.Backward(timeline.Dropped) {
		list = fmt.Appendf(list, "%d to %d: dropped", drop.First, drop.Last)
		if !drop.LastAt.IsZero() {
			list = fmt.Appendf(list, " by %s", drop.LastAt.Format(time.RFC3339))
		}
		list = fmt.Appendf(list, ", since %s\n", drop.Detail)
	}
	return a.pageOf(list, in.Offset)
}

func resume(ctx context.Context, sandbox *ramet.Sandbox, _ inSandbox, a *answer) error {
	resumed, err := sandbox.Resume(ctx, ramet.ResumeOptions{})
	if err != nil {
		return err
	}
	a.line("%s runs. If it had lost work, check its files, and do again what is missing.", resumed.ID)
	return nil
}

func rewind(ctx context.Context, sandbox *ramet.Sandbox, in rewindInput, a *answer) error {
	if _, err := sandbox.Rewind(ctx, in.Step); err != nil {
		return err
	}
	a.line("%s is as it was after step %d.", sandbox.ID, in.Step)
	steps, _ := sandbox.Steps(ctx) // The rewind has worked all the same.
	for _, step := range slices.Backward(steps) {
		if step.Kind == "rewind" {
			a.line("To go forward again, rewind to step %d.", step.Number-1)
			break
		}
	}
	return nil
}
