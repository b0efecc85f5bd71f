package build

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"

	"github.com/moby/buildkit/solver/pb"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"ramet/internal/guest"
	"ramet/internal/image/build/frontend"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// maxParallelOps is how many of one build's operations run at a time.
const maxParallelOps = 4

// Base is an image or a template that a stage starts from or copies from.
type Base struct {
	State    State
	Defaults guest.Defaults
	// Egress has the rules of a template.
	Egress sandbox.Egress
}

// Solver runs the operations of one build that the cache lacks.
type Solver struct {
	Job     *Job
	Runner  Runner
	Sources Sources
	Log     *Log
	// Network is the build's own.
	Network sandbox.Network
	// NoCache runs every step again. FreshFrom is the number of the first instruction that runs again, if any.
	NoCache   bool
	FreshFrom int
}

// solution is one graph while it is being solved.
type solution struct {
	*Solver
	graph    *frontend.Graph
	bases    map[string]Base
	progress *progress
	slots    *semaphore.Weighted
	// states has each operation's output, once its channel in done is closed.
	states []State
	done   []chan struct{}
}

// Solve returns the files of a graph's target. bases has each image of the graph by its name, and scratch by the empty name.
func (s *Solver) Solve(ctx context.Context, graph *frontend.Graph, bases map[string]Base) (State, error) {
	run := &solution{
		Solver:   s,
		graph:    graph,
		bases:    bases,
		progress: newProgress(s.Log, graph),
		slots:    semaphore.NewWeighted(maxParallelOps),
		states:   make([]State, len(graph.Ops)),
	}
	for range graph.Ops {
		run.done = append(run.done, make(chan struct{}))
	}
	group, ctx := errgroup.WithContext(ctx)
	for index := range graph.Ops {
		group.Go(func() error { return run.solve(ctx, index) })
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	run.progress.begin(graph.Last)
	if graph.Result == frontend.None {
		return nil, nil
	}
	return run.states[graph.Result], nil
}

// solve waits for an operation's inputs, and then makes its output.
func (s *solution) solve(ctx context.Context, index int) error {
	op := s.graph.Ops[index]
	var inputs []State
	for _, input := range op.Inputs {
		select {
		case <-s.done[input]:
			inputs = append(inputs, s.states[input])
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	state, err := s.inSlots(ctx, 1, op, inputs)
	if isOutOfRoom(err) && ctx.Err() == nil && s.hasBranches() {
		s.progress.output(op.Instruction, fmt.Sprintf("%v\nTrying again while no other step runs.\n", err))
		state, err = s.inSlots(ctx, maxParallelOps, op, inputs)
	}
	if err != nil {
		s.progress.begin(op.Instruction)
		return s.progress.blame(op.Instruction, err)
	}
	s.states[index] = state
	close(s.done[index])
	return nil
}

// isOutOfRoom reports whether the build's other steps may have taken what a step needed of the host or of a quota.
func isOutOfRoom(err error) bool {
	return errdefs.Is(err, errdefs.LimitReached) || errdefs.Is(err, errdefs.Unavailable)
}

// hasBranches reports whether two of the graph's steps can run at the same time.
func (s *solution) hasBranches() bool {
	previous := frontend.None
	for index, op := range s.graph.Ops {
		if op.IsInternal {
			continue
		}
		if previous != frontend.None && !slices.Contains(op.Inputs, previous) {
			return true
		}
		previous = index
	}
	return false
}

func (s *solution) inSlots(ctx context.Context, slots int64, op frontend.Op, inputs []State) (_ State, err error) {
	if s.slots.Acquire(ctx, slots) != nil {
		return nil, context.Cause(ctx)
	}
	defer s.slots.Release(slots)
	defer func() {
		if cause := recover(); cause != nil { // One caller's input must not end the server.
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return s.outputOf(ctx, op, inputs)
}

func (s *solution) outputOf(ctx context.Context, op frontend.Op, inputs []State) (State, error) {
	base := s.bases[op.Base]
	if len(op.Definition) == 0 {
		return base.State, nil
	}
	var definition pb.Op
	if err := definition.UnmarshalVT(op.Definition); err != nil {
		return nil, err
	}
	instruction := s.graph.Instructions[op.Instruction]
	step := Step{
		Inputs:      inputs,
		Network:     s.Network.Inheriting(base.Egress),
		LoginEnv:    !base.Defaults.ContainerEnv,
		IgnoreCache: s.NoCache || (s.FreshFrom > 0 && instruction.Number >= s.FreshFrom),
		Output:      func(text string) { s.progress.output(op.Instruction, text) },
	}
	if source := definition.GetSource(); source != nil {
		return s.Sources.Load(ctx, source, step)
	}
	if merge := definition.GetMerge(); merge != nil {
		return s.merge(ctx, merge, inputs)
	}
	if meta := definition.GetExec().GetMeta(); meta.GetCwd() == "/" && base.Defaults.Dir == "" && !instruction.HasWorkDir {
		meta.Cwd = "" // The command begins in its user's home.
	}

	change, err := s.prepare(ctx, &definition, step, s.sourceNames(op))
	if err != nil {
		return nil, err
	}
	state, isCached := s.Job.findChange(change)
	switch {
	case op.IsInternal:
	case isCached:
		s.progress.output(op.Instruction, cachedNote)
	default:
		s.progress.begin(op.Instruction)
	}
	if isCached {
		return state, nil
	}
	return s.Job.makeChange(ctx, change)
}

// merge lays the files of each COPY --link over those of its stage.
func (s *solution) merge(ctx context.Context, op *pb.MergeOp, inputs []State) (State, error) {
	var merged State
	for _, input := range op.Inputs {
		lower, err := s.Job.MakeRoom(ctx, merged)
		if err != nil {
			return nil, err
		}
		merged = slices.Concat(lower, inputs[input.Input])
	}
	return merged, nil
}

// sourceNames says what an error calls each of an operation's inputs.
func (s *solution) sourceNames(op frontend.Op) []string {
	var names []string
	for _, index := range op.Inputs {
		input := s.graph.Ops[index]
		switch {
		case input.IsContext:
			names = append(names, "the build's context")
		case len(input.Definition) == 0:
			names = append(names, input.Base)
		default:
			names = append(names, "the stage that it reads")
		}
	}
	return names
}

// CopyAll returns a state with all files of another in one of its directories. They belong to a user of that state.
func (s *Solver) CopyAll(ctx context.Context, into, from State, dir, owner string) (State, error) {
	action := &pb.FileAction{Input: 0, SecondaryInput: 1, Action: &pb.FileAction_Copy{Copy: &pb.FileActionCopy{
		Src:             "/",
		Dest:            dir + "/",
		Owner:           &pb.ChownOpt{User: &pb.UserOpt{User: &pb.UserOpt_ByName{ByName: &pb.NamedUserOpt{Name: owner}}}},
		Mode:            -1,
		Timestamp:       -1,
		DirCopyContents: true,
		CreateDestPath:  true,
	}}}
	op := &pb.Op{Op: &pb.Op_File{File: &pb.FileOp{Actions: []*pb.FileAction{action}}}}
	step := Step{Inputs: []State{into, from}, IgnoreCache: s.NoCache, Output: s.Log.Output}
	change, err := s.prepare(ctx, op, step, []string{"the template", "the build's context"})
	if err != nil {
		return nil, err
	}
	return s.Apply(ctx, change)
}

// Apply makes a change that is not part of a graph, unless the cache has it.
func (s *Solver) Apply(ctx context.Context, change Change) (State, error) {
	if state, isCached := s.Job.findChange(change); isCached {
		s.Log.Output(cachedNote)
		return state, nil
	}
	return s.Job.makeChange(ctx, change)
}
