package bench

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	ramet "ramet/sdk/go"
)

// An edit is a command that leaves one line of text in a file.
type edit struct{ path, text string }

// apply returns once the edit's step is saved: the command's answer does not wait for that, but the read does.
func apply(r *run, sandbox *ramet.Sandbox, e edit) error {
	if err := r.expect(sandbox, "echo "+shellQuoted(e.text)+" >"+e.path, ""); err != nil {
		return err
	}
	content, err := sandbox.Files().Read(r.ctx, e.path)
	if err != nil {
		return err
	}
	if string(content) != e.text+"\n" {
		return fmt.Errorf("%s holds %.100q, and not %q", e.path, content, e.text)
	}
	return nil
}

// sampleStep times an edit with its save. It then waits until the step is on the disk, so that the next sample has the host to itself.
func sampleStep(r *run, times, sizes *Series, sandbox *ramet.Sandbox, e edit) error {
	if err := times.time(func() error { return apply(r, sandbox, e) }); err != nil {
		return err
	}
	step, err := storedStep(r, sandbox)
	if err != nil {
		return err
	}
	sizes.add(float64(*step.Bytes)/kibibyte, nil)
	return nil
}

// savedStep returns the newest step once it is saved.
func savedStep(r *run, sandbox *ramet.Sandbox) (ramet.Step, error) {
	steps, err := sandbox.Steps(r.ctx)
	if err != nil {
		return ramet.Step{}, err
	}
	if len(steps) == 0 {
		return ramet.Step{}, errors.New("the history is empty")
	}
	last := steps[len(steps)-1]
	if !last.Available {
		return last, fmt.Errorf("step %d was not stored", last.Number)
	}
	return last, nil
}

// storedStep returns the newest step once it is on the disk, which is when it gets a size.
func storedStep(r *run, sandbox *ramet.Sandbox) (ramet.Step, error) {
	const timeout = 5 * time.Minute
	start := time.Now()
	for time.Since(start) < timeout {
		step, err := savedStep(r, sandbox)
		if err != nil || step.Bytes != nil {
			return step, err
		}
		r.sleep(10 * time.Millisecond)
	}
	return ramet.Step{}, fmt.Errorf("the last step has no size after %v: is the server older than this program?", timeout)
}

// awaitSave returns once the last command has its step, which need not be on the disk yet.
func awaitSave(r *run, sandbox *ramet.Sandbox) error {
	step, err := savedStep(r, sandbox)
	if err == nil && step.Kind != "command" {
		return fmt.Errorf("the command has left no step: the last is a %s", step.Kind)
	}
	return err
}

func awaitStoredStep(r *run, sandbox *ramet.Sandbox) error {
	_, err := storedStep(r, sandbox)
	return err
}

// stateSize returns the bytes of the kernel's saved state, which a restore has to load. An export begins with the sizes of its files.
func stateSize(r *run, sandbox *ramet.Sandbox) (int64, error) {
	snapshot, err := sandbox.Snapshot(r.ctx, ramet.SnapshotOptions{})
	if err != nil {
		return 0, err
	}
	defer removeSnapshot(r, snapshot.ID)
	export, err := r.client.ExportSnapshot(r.ctx, snapshot.ID, ramet.ExportOptions{WithoutImage: true, WithMemory: true})
	if err != nil {
		return 0, err
	}
	defer export.Close()
	entries := tar.NewReader(export)
	if _, err := entries.Next(); err != nil {
		return 0, err
	}
	var description struct {
		Content struct {
			Files map[string]struct{ Size int64 }
		}
	}
	if err := json.NewDecoder(entries).Decode(&description); err != nil {
		return 0, err
	}
	state, found := description.Content.Files["state"]
	if !found {
		return 0, errors.New("the export has no state")
	}
	return state.Size, nil
}

// removeSnapshot works after an interrupt too.
func removeSnapshot(r *run, id string) {
	r.fail("deleting snapshot "+id, r.client.DeleteSnapshot(context.WithoutCancel(r.ctx), id))
}
