package admission

import (
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

var idleHost = sandbox.HostLoad{MemoryLeft: 1 << 40, DiskLeft: 1 << 40}

func TestQueueTakesProjectsInTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := &room{limit: sandbox.Limits{MaxSandboxes: 1}.Committable(), load: idleHost}
		a.adopt(sandbox.Resources{})
		admitted := make(chan string)
		for _, name := range []string{"a1", "a2", "a3", "b1", "c1", "b2"} {
			go func() {
				if a.admit(t.Context(), name[:1], sandbox.Resources{}, time.Hour) == nil {
					admitted <- name
				}
			}()
			synctest.Wait()
		}
		var order []string
		for range 6 {
			a.release(sandbox.Resources{})
			order = append(order, <-admitted)
		}
		if want := []string{"a1", "b1", "c1", "a2", "b2", "a3"}; !slices.Equal(order, want) {
			t.Fatal(order)
		}
	})
}

func TestLargeRequestIsOvertakenOnlySoOften(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := &room{limit: sandbox.Limits{CPUs: 2, CPUOvercommit: 2, MaxSandboxes: 9}.Committable(), load: idleHost}
		a.adopt(sandbox.Resources{CPUs: 1})
		large, giveUp := context.WithCancel(t.Context())
		go func() { _ = a.admit(large, "a", sandbox.Resources{CPUs: 4}, time.Hour) }()
		synctest.Wait()
		time.AfterFunc(time.Minute, giveUp)
		start := time.Now()
		for range maxOvertaken {
			if err := a.admit(t.Context(), "b", sandbox.Resources{CPUs: 1}, time.Hour); err != nil || time.Since(start) != 0 {
				t.Fatal(err, time.Since(start))
			}
			a.release(sandbox.Resources{CPUs: 1})
		}
		if err := a.admit(t.Context(), "b", sandbox.Resources{CPUs: 1}, time.Hour); err != nil || time.Since(start) != time.Minute {
			t.Fatal(err, time.Since(start))
		}
	})
}

func TestRefusalNamesTheObstacle(t *testing.T) {
	for want, measured := range map[string]sandbox.HostLoad{"memory": {}, "disk": {MemoryLeft: 1 << 40}, "CPUs": {MemoryLeft: 1 << 40, DiskLeft: 1 << 40, Overloaded: true}} {
		synctest.Test(t, func(t *testing.T) {
			a := &room{limit: sandbox.Limits{MaxSandboxes: 1}.Committable(), load: measured}
			if err := a.admit(t.Context(), "a", sandbox.Resources{}, time.Minute); !errdefs.Is(err, errdefs.Unavailable) || !strings.Contains(err.Error(), want) || a.status().Queued > 0 {
				t.Fatal(err)
			}
			time.AfterFunc(time.Second, func() { a.setLoad(idleHost) })
			if err := a.admit(t.Context(), "a", sandbox.Resources{}, time.Minute); err != nil {
				t.Fatal(err)
			}
		})
	}
}
