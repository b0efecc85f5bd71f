package engine_test

import (
	"context"
	"testing"
	"time"

	"ramet/internal/project/quota"
	"ramet/internal/sandbox"
	. "ramet/internal/sandbox/sandboxtest"
	"ramet/internal/sys/errdefs"
)

func TestACreateWaitsForRoom(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		first := n.Create(sandbox.CreateRequest{})
		second := beginCreate(t, n, Project, sandbox.CreateRequest{})
		n.Sleep(10 * time.Second)
		Equal(t, second.isWaiting(), true)
		Equal(t, n.Monitor.Status().Queued, 1)

		n.Pause(first.ID)

		Must(t, ErrorOf(second.wait()))
		Equal(t, n.Monitor.Status().Queued, 0)
		Refused(t, ErrorOf(n.TryShell(first.ID, "true")), errdefs.Unavailable, "no room for 30s")
		isPaused(t, n, first.ID, sandbox.Requested)
	}, withMaxSandboxes(1))
}

func TestWaitingProjectsTakeTurns(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		running := n.Create(sandbox.CreateRequest{})
		for _, name := range []string{"a1", "a2", "a3", "b1", "c1", "b2"} {
			beginCreate(t, n, name[:1], sandbox.CreateRequest{Name: name})
		}

		for _, want := range []string{"a1", "b1", "c1", "a2", "b2", "a3"} {
			Must(t, n.Lifecycle.Delete(t.Context(), running.Project, running.ID))
			n.Sleep(time.Second)
			running = n.Records()[0]
			Equal(t, running.Name, want)
		}
	}, withMaxSandboxes(1))
}

func TestARefusalNamesWhatTheHostLacks(t *testing.T) {
	for cause, lack := range map[string]struct {
		limits func(*sandbox.Limits)
		host   func(*Host)
	}{
		"limit of 1 sandboxes":        {limits: func(l *sandbox.Limits) { l.MaxSandboxes = 1 }},
		"limit of 3 CPUs":             {limits: func(l *sandbox.Limits) { l.CPUOvercommit = 0.75 }},
		"limit of 1024 MiB of memory": {limits: func(l *sandbox.Limits) { l.MemoryOvercommit = 1.0 / 64 }},
		"its memory is in use":        {host: func(h *Host) { h.SetMemory(40 * mib) }},
		"its disk is full":            {host: func(h *Host) { h.SetDisk(mib) }},
	} {
		t.Run(cause, func(t *testing.T) {
			var options []Option
			if lack.limits != nil {
				options = append(options, withLimits(lack.limits))
			}
			Run(t, func(t *testing.T, n *Node) {
				box := n.Create(sandbox.CreateRequest{})
				if lack.host != nil {
					lack.host(n.Host)
				}
				n.Settle()

				Refused(t, tryCreate(t, n, sandbox.CreateRequest{}), errdefs.Unavailable, cause)

				capacity := n.Monitor.Capacity()
				Equal(t, []bool{capacity.CouldRun(box.Resources), capacity.HasRoom(box.Resources)}, []bool{true, false})
			}, options...)
		})
	}
}

func TestACreateGoesAheadOnceMemoryIsFree(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		n.Host.SetMemory(10 * mib)
		n.Settle()
		create := beginCreate(t, n, Project, sandbox.CreateRequest{})
		Equal(t, create.isWaiting(), true)

		n.Host.SetMemory(1024 * mib)

		Must(t, ErrorOf(create.wait()))
	})
}

func TestACallerCanShortenOrEndItsWait(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		n.Create(sandbox.CreateRequest{})

		hurried := sandbox.CreateRequest{Attempt: sandbox.Attempt{QueueTimeout: time.Second}}
		Refused(t, ErrorOf(n.Lifecycle.Create(t.Context(), Project, hurried)), errdefs.Unavailable, "no room for 1s")

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		Contains(t, ErrorOf(n.Lifecycle.Create(ctx, Project, sandbox.CreateRequest{})).Error(), "deadline exceeded")
		Equal(t, n.Monitor.Status().Queued, 0)
	}, withMaxSandboxes(1))
}

func TestAQuotaRefusesAtOnceAndOnlyItsOwnProject(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		Must(t, n.Quotas.Set(t.Context(), Project, quota.Quota{Use: quota.Use{Sandboxes: 2}}))
		paused := n.Pause(n.Create(sandbox.CreateRequest{}).ID)
		running := n.Create(sandbox.CreateRequest{})
		began := time.Now()

		Refused(t, ErrorOf(n.Branches.Fork(t.Context(), Project, sandbox.ForkRequest{ParentID: running.ID, Count: 2})), errdefs.LimitReached, "quota of 2 sandboxes")
		n.Fork(running.ID)
		n.Restart()
		Refused(t, tryCreate(t, n, sandbox.CreateRequest{}), errdefs.LimitReached, "quota of 2 sandboxes")
		Refused(t, ErrorOf(n.TryShell(paused.ID, "true")), errdefs.LimitReached, "quota of 2 sandboxes")
		Must(t, ErrorOf(n.Lifecycle.Create(t.Context(), "other", sandbox.CreateRequest{})))

		n.Delete(running.ID)
		n.Resume(paused.ID)
		Equal(t, time.Since(began), 0)
	})
}

func TestCapacityGoesByWhatIsScarcest(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{})
		n.Settle()

		capacity := n.Monitor.Capacity()

		Equal(t, capacity.HasRoom(box.Resources), true)
		Equal(t, capacity.CouldRun(sandbox.Resources{GPUs: 1}), false)
		Equal(t, []float64{capacity.Fullness(), capacity.Demand()}, []float64{0.25, 0.25})
	}, withMaxSandboxes(4))
}
