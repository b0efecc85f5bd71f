package build

import (
	"context"
	"errors"
	"slices"

	"github.com/moby/buildkit/solver/pb"
	"google.golang.org/protobuf/proto"

	"ramet/internal/image/build/frontend"
	"ramet/internal/image/imagecache"
	"ramet/internal/image/layer"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// Change is work that adds at most one layer to a state.
type Change struct {
	Lower State
	// Key stands for everything besides Lower that the result depends on.
	Key         string
	IgnoreCache bool
	Make        func(ctx context.Context) (State, error)
}

func (c Change) cacheKey() string { return KeyOf(c.Key, c.Lower) }

// findChange returns the result that an earlier build has left.
func (j *Job) findChange(c Change) (_ State, found bool) {
	if c.IgnoreCache {
		return nil, false
	}
	top, found := j.Pins.CachedStep(c.cacheKey())
	if !found {
		return nil, false
	}
	if len(c.Lower) > 0 && top == c.Lower[len(c.Lower)-1] {
		return c.Lower, true // The step has changed nothing.
	}
	return c.Lower.With(top), true
}

// makeChange keeps the result's top layer in the cache.
func (j *Job) makeChange(ctx context.Context, c Change) (State, error) {
	state, err := c.Make(ctx)
	if err != nil {
		return nil, err
	}
	added := len(state) - len(c.Lower)
	if added < 0 || added > 1 || !slices.Equal(state[:len(c.Lower)], c.Lower) {
		return nil, errors.New("a step has done more than add a layer")
	}
	if len(state) == 0 {
		return nil, nil
	}
	j.Pins.CacheStep(c.cacheKey(), state[len(state)-1])
	if len(c.Lower) > 0 && state[len(state)-1] == c.Lower[len(c.Lower)-1] {
		return c.Lower, nil // The same layer twice is as good as once, and findChange must give the same state.
	}
	return state, nil
}

// NetworkKey returns what a command's key has of its network. A layer that was made under wider rules may hold what these
// rules forbid, and so may one that was made with a link or with credentials. Secrets and headers count by their names.
func NetworkKey(network sandbox.Network) string {
	var headers []sandbox.Header
	for _, header := range network.Headers {
		headers = append(headers, sandbox.Header{Host: header.Host, Name: header.Name})
	}
	return KeyOf(network.Secrets, headers, network.Link, network.Disabled, network.Lists)
}

// prepare returns the change that a command or a file operation makes. names has a description of each input.
func (s *Solver) prepare(ctx context.Context, op *pb.Op, step Step, names []string) (Change, error) {
	if op.GetExec() == nil && op.GetFile() == nil {
		return Change{}, errdefs.New(errdefs.Invalid, "its operation, a %T, is not supported", op.Op)
	}
	key, err := s.keyOf(ctx, op, step, names)
	if err != nil {
		return Change{}, err
	}
	change := Change{Key: key, IgnoreCache: step.IgnoreCache}
	if lower := frontend.LowerInput(op); lower != frontend.None {
		change.Lower, err = s.Job.MakeRoom(ctx, step.Inputs[lower])
		if err != nil {
			return Change{}, err
		}
		step.Inputs = slices.Clone(step.Inputs)
		step.Inputs[lower] = change.Lower
	}
	change.Make = func(ctx context.Context) (State, error) { return s.run(ctx, op, step) }
	return change, nil
}

func (s *Solver) run(ctx context.Context, op *pb.Op, step Step) (State, error) {
	var outputs []State
	var err error
	if exec := op.GetExec(); exec != nil {
		outputs, err = s.Runner.Exec(ctx, exec, step)
	} else {
		outputs, err = s.Runner.File(ctx, op.GetFile(), step)
	}
	if err != nil {
		return nil, err
	}
	return outputs[0], nil
}

// keyOf hashes an operation, and the content of the files that it reads from other states than its own.
func (s *Solver) keyOf(ctx context.Context, op *pb.Op, step Step, names []string) (string, error) {
	op = op.CloneVT()
	var parts []any
	if exec := op.GetExec(); exec != nil {
		exec.Meta.ProxyEnv = nil // As in BuildKit, another proxy does not make a step run again.
		parts = append(parts, NetworkKey(step.Network), step.LoginEnv)
	}
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(op)
	if err != nil {
		return "", errdefs.New(errdefs.Invalid, "%.300s", err)
	}
	digests, err := s.digestReads(ctx, readsOf(op, len(step.Inputs)), step.Inputs, names)
	if err != nil {
		return "", err
	}
	return KeyOf(append(parts, encoded, digests)...), nil
}

// read is a part of an input that an operation copies or mounts.
type read struct {
	input int
	layer.Selection
	// required has the paths that must exist.
	required []string
}

func readsOf(op *pb.Op, inputs int) []read {
	var reads []read
	for _, mount := range op.GetExec().GetMounts() {
		hasFiles := mount.MountType == pb.MountType_BIND || mount.MountType == pb.MountType_CACHE
		if hasFiles && mount.Dest != pb.RootMount && mount.Input != int64(pb.Empty) {
			reads = append(reads, read{input: int(mount.Input), Selection: layer.Selection{Path: mount.Selector}})
		}
	}
	for _, action := range op.GetFile().GetActions() {
		copying := action.GetCopy()
		// An index past the inputs is the result of an earlier action.
		if copying == nil || action.SecondaryInput == int64(pb.Empty) || int(action.SecondaryInput) >= inputs {
			continue
		}
		selection := layer.Selection{
			Path:      copying.Src,
			IsPattern: copying.AllowWildcard,
			Include:   copying.IncludePatterns,
			Exclude:   copying.ExcludePatterns,
		}
		reads = append(reads, read{input: int(action.SecondaryInput), Selection: selection, required: copying.RequiredPaths})
	}
	return reads
}

func (s *Solver) digestReads(ctx context.Context, reads []read, inputs []State, names []string) ([]string, error) {
	digests := make([]string, len(reads))
	for input, state := range inputs {
		if !slices.ContainsFunc(reads, func(r read) bool { return r.input == input }) {
			continue
		}
		err := withTree(ctx, s.Job.Pins, state, func(tree *layer.Tree) (err error) {
			for i := 0; i < len(reads) && err == nil; i++ {
				if reads[i].input == input {
					digests[i], err = reads[i].digest(ctx, tree, names[input])
				}
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return digests, nil
}

func (r read) digest(ctx context.Context, tree *layer.Tree, source string) (string, error) {
	required := r.required
	if !r.HasWildcards() {
		required = append([]string{r.Path}, required...)
	}
	for _, name := range required {
		if !tree.Has(name) {
			return "", errdefs.New(errdefs.Invalid, "%.200q is not in %s", name, source)
		}
	}
	return tree.Digest(ctx, r.Selection)
}

func withTree(ctx context.Context, pins *imagecache.PinSet, state State, work func(*layer.Tree) error) error {
	merger, err := pins.NewMerger(ctx)
	if err != nil {
		return err
	}
	defer merger.Close()
	tree, err := merger.Merge(state)
	if err != nil {
		return err
	}
	return work(tree)
}
