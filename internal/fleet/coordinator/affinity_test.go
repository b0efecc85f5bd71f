package coordinator

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/instance"
	"ramet/internal/sandbox/tasks"
)

type onePausedSandbox struct {
	sandbox.Store
	record sandbox.Record
}

func (s onePausedSandbox) Sandbox(context.Context, string, string) (sandbox.Record, error) {
	return s.record, nil
}

// pinnedHere has all volumes on this node.
type pinnedHere struct{ mixedFleet }

func (f pinnedHere) PinnedNode(context.Context, Requirements) (string, error) { return f.Name(), nil }

func TestAResumeWaitsForMovingVolumesWithoutItsLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(Config{Fleet: pinnedHere{}})
		paused := sandbox.Record{ID: "sb0000000000000000000000", Project: "p", Node: c.Node(), State: sandbox.Paused, Mounts: []sandbox.Mount{{VolumeID: "v"}}}
		sandboxes := instance.New(instance.Config{Records: onePausedSandbox{record: paused}, Ownership: c, Tasks: tasks.NewGroup()})
		reopen := c.gates.close(t.Context(), VolumesKey("p"))

		errStarted := errors.New("it would start now")
		resume := func(ctx context.Context, paused sandbox.Record) (sandbox.Record, error) {
			release, err := c.TryHoldAffinity(ctx, paused)
			if err != nil {
				return paused, err
			}
			release()
			return paused, errStarted
		}
		resumed := make(chan error, 1)
		go func() {
			_, err := sandboxes.Change(t.Context(), "p", paused.ID, instance.Change{Paused: resume})
			resumed <- err
		}()
		synctest.Wait()
		if len(resumed) > 0 {
			t.Fatalf("while the volumes move, the resume ends with %v", <-resumed)
		}

		// The move takes the lock of each sandbox that it has seen running.
		briefly, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if _, err := sandboxes.Change(briefly, "p", paused.ID, instance.Change{}); err != nil {
			t.Fatalf("the move waits for the resume, which waits for the move: %v", err)
		}
		reopen()
		if err := <-resumed; !errors.Is(err, errStarted) {
			t.Errorf("after the move, the resume ends with %v", err)
		}
	})
}
