package build

import (
	"context"
	"io"
)

const (
	// maxLowerLayers leaves room for a step's own layer, and for those that its sandbox needs.
	maxLowerLayers = 120
	// keptLayers stay as they are in a squash, so that images go on sharing their base.
	keptLayers = 60
)

// MakeRoom returns a state with the same files, to which a step can add a layer.
func (j *Job) MakeRoom(ctx context.Context, state State) (State, error) {
	if len(state) <= maxLowerLayers {
		return state, nil
	}
	change := Change{
		Lower: state[:keptLayers],
		Key:   KeyOf("squash", state[keptLayers:]),
		Make:  func(ctx context.Context) (State, error) { return j.squash(ctx, state) },
	}
	if squashed, isCached := j.findChange(change); isCached {
		return squashed, nil
	}
	return j.makeChange(ctx, change)
}

// squash replaces a state's upper layers by one.
func (j *Job) squash(ctx context.Context, state State) (State, error) {
	merger, err := j.Pins.NewMerger(ctx)
	if err != nil {
		return nil, err
	}
	defer merger.Close()
	kept := state[:keptLayers]
	lower, err := merger.Merge(kept)
	if err != nil {
		return nil, err
	}
	whole, err := merger.Merge(state)
	if err != nil {
		return nil, err
	}
	name, err := j.UnpackOutputOf(ctx, func(w io.Writer) error { return whole.WriteChanges(ctx, w, lower) })
	if err != nil {
		return nil, err
	}
	return kept.With(name), nil
}
