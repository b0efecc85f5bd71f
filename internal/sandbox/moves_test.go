package sandbox

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

type onePausedSandbox struct {
	Store
	record Record
}

func (s onePausedSandbox) Sandbox(context.Context, string, string) (Record, error) {
	return s.record, nil
}

func TestAResumeWaitsForMovingVolumesWithoutItsLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		paused := Record{ID: "sb0000000000000000000000", Project: "p", State: Paused, Mounts: []Mount{{VolumeID: "v"}}}
		m := &Manager{ctx: t.Context(), config: Config{Store: onePausedSandbox{record: paused}}}
		m.visits.byKey = make(map[string]*door)
		reopen := m.visits.close(t.Context(), VolumesKey("p"))

		errStarted, resumed := errors.New("it would start now"), make(chan error, 1)
		moving := true
		go func() {
			resumed <- m.change(t.Context(), "p", paused.ID, nil, func(paused Record) error {
				if !moving {
					return errStarted
				}
				_, err := m.wake(t.Context(), paused, nil, false, nil)
				return err
			})
		}()
		synctest.Wait()

		// The move takes the lock of each sandbox that it has seen running.
		briefly, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := m.change(briefly, "p", paused.ID, nil, func(Record) error { return nil }); err != nil {
			t.Fatalf("the move waits for the resume, which waits for the move: %v", err)
		}
		moving = false
		reopen()
		if err := <-resumed; !errors.Is(err, errStarted) {
			t.Errorf("after the move, the resume ends with %v", err)
		}
	})
}
