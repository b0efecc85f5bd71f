package steps

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"

	"github.com/moby/buildkit/solver/pb"

	"ramet/internal/guest"
	"ramet/internal/guest/executor/plan"
	"ramet/internal/image/build"
	"ramet/internal/image/imagecache"
	"ramet/internal/image/layer"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

const (
	// maxFileSystems bounds those of one operation. Each takes at least one of an image's layers.
	maxFileSystems = 100
	// actionsMemoryMiB is for actions on files, of which only unpacking needs much.
	actionsMemoryMiB = 512
)

// fileSystem is a state in a directory of a step's sandbox.
type fileSystem struct {
	dir   string
	state build.State
	// isReadOnly lets several mounts share it.
	isReadOnly bool
	// If isKept is set, changes becomes the layer of what the operation has changed. It stays empty if that is nothing.
	isKept  bool
	changes string
}

// result returns the state after the operation.
func (f *fileSystem) result() build.State {
	if f.changes == "" {
		return f.state
	}
	return f.state.With(f.changes)
}

// workspace is one operation's sandbox, from its planning to its layers.
type workspace struct {
	*Runner
	step build.Step
	// fileSystems begins with the operation's root.
	fileSystems []*fileSystem
	// savesAfterFailure has the changes of all but the root read even if the command fails.
	savesAfterFailure bool
}

// input returns scratch for pb.Empty.
func (w *workspace) input(index int64) (build.State, error) {
	if index == int64(pb.Empty) {
		return nil, nil
	}
	if index < 0 || index >= int64(len(w.step.Inputs)) {
		return nil, errdefs.New(errdefs.Invalid, "the operation has no input %d", index)
	}
	return w.step.Inputs[index], nil
}

func (w *workspace) addWritable(state build.State) *fileSystem {
	added := &fileSystem{dir: plan.MountDir(len(w.fileSystems)), state: state}
	w.fileSystems = append(w.fileSystems, added)
	return added
}

func (w *workspace) addReadOnly(state build.State) *fileSystem {
	for _, f := range w.fileSystems {
		if f.isReadOnly && slices.Equal(f.state, state) {
			return f
		}
	}
	added := w.addWritable(state)
	added.isReadOnly = true
	return added
}

// run carries out a plan, and sets the changes of the file systems that are kept.
func (w *workspace) run(ctx context.Context, p plan.Plan, network sandbox.Network) error {
	image, err := w.assemble(ctx)
	if err != nil {
		return err
	}
	defer w.retireImage(image)
	return w.job.InSandboxOf(ctx, w.specOf(image, p), network, func(id string) error {
		failure := w.execute(ctx, id, p)
		if failure == nil {
			return w.readChanges(ctx, id)
		}
		if w.savesAfterFailure && ctx.Err() == nil {
			w.fileSystems[0].isKept = false
			_ = w.readChanges(ctx, id) // The caches then stay as they were, and the first error is the one that matters.
		}
		return failure
	})
}

func (w *workspace) specOf(image string, p plan.Plan) sandbox.TemplateSpec {
	spec := w.job.SpecFor(image, guest.Defaults{User: "root", Dir: "/"})
	if p.Command != nil {
		return spec
	}
	spec.Resources.CPUs = 1
	spec.Resources.MemoryMiB = actionsMemoryMiB
	if spec.Resources.DiskMiB < sandbox.DefaultDiskMiB {
		spec.Resources.DiskMiB = 0 // A template's files may be larger than the disk that takes its sandboxes' changes.
	}
	return spec
}

func (w *workspace) assemble(ctx context.Context) (image string, _ error) {
	if len(w.fileSystems) > maxFileSystems {
		return "", errdefs.New(errdefs.TooLarge, "an instruction may mount or copy from at most %d file systems", maxFileSystems-1)
	}
	program, err := w.programLayer(ctx)
	if err != nil {
		return "", err
	}
	var grafts []imagecache.Graft
	for _, f := range w.fileSystems {
		grafts = append(grafts, imagecache.Graft{Dir: f.dir, Layers: f.state})
	}
	if err := w.fitLayers(ctx, grafts); err != nil {
		return "", err
	}
	return w.job.Pins.AssembleWithGrafts(ctx, program, grafts)
}

// fitLayers flattens the deepest file systems until one image can hold them all. The root comes last, since it is mostly the largest.
func (w *workspace) fitLayers(ctx context.Context, grafts []imagecache.Graft) error {
	depth := func(a, b imagecache.Graft) int { return cmp.Compare(len(a.Layers), len(b.Layers)) }
	for countLayers(grafts) >= layer.MaxLayers { // The executor takes one more.
		deepest := grafts[0]
		if len(grafts) > 1 && len(slices.MaxFunc(grafts[1:], depth).Layers) > 1 {
			deepest = slices.MaxFunc(grafts[1:], depth)
		}
		flat, err := flatten(ctx, w.job, deepest.Layers, "/", "/")
		if err != nil {
			return err
		}
		w.job.Pins.MarkTemporary(flat)
		i := slices.IndexFunc(grafts, func(g imagecache.Graft) bool { return g.Dir == deepest.Dir })
		grafts[i].Layers = []string{flat}
	}
	return nil
}

func countLayers(grafts []imagecache.Graft) (count int) {
	for _, graft := range grafts {
		count += len(graft.Layers)
	}
	return count
}

// flatten returns one layer that has what a state has at source, under the name destination.
func flatten(ctx context.Context, job *build.Job, state build.State, source, destination string) (string, error) {
	merger, err := job.Pins.NewMerger(ctx)
	if err != nil {
		return "", err
	}
	defer merger.Close()
	tree, err := merger.Merge(state)
	if err != nil {
		return "", err
	}
	return job.UnpackOutputOf(ctx, func(w io.Writer) error { return tree.WriteTar(ctx, w, source, destination) })
}

func (w *workspace) execute(ctx context.Context, id string, p plan.Plan) error {
	encoded, err := json.Marshal(p)
	if err != nil {
		return err
	}
	file := guest.FileRequest{Path: plan.File, Mode: new(uint32(0o600))}
	if err := w.job.Sandboxes.WriteFile(ctx, w.job.Project, id, file, bytes.NewReader(encoded)); err != nil {
		return err
	}

	output := &executorOutput{log: w.step.Output}
	masked := w.masker.newStream(output.add)
	err = w.job.RunCommand(ctx, id, guest.Command{Argv: []string{plan.Program}}, masked.add)
	masked.flush()
	failure := output.end()
	if exit, hasEnded := errors.AsType[*build.ExitError](err); hasEnded && exit.Code == plan.FailureCode && failure != nil {
		return failure
	}
	return err
}
