package engine_test

import (
	"testing"

	"ramet/internal/project/quota"
	"ramet/internal/sandbox"
	. "ramet/internal/sandbox/sandboxtest"
	"ramet/internal/sandbox/settings"
	"ramet/internal/sys/errdefs"
)

func resize(t *testing.T, n *Node, id string, size settings.Size) error {
	return ErrorOf(n.Settings.Resize(t.Context(), Project, id, size))
}

func TestAResizeChangesTheMachineTheRoomAndTheMeter(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{})
		n.Shell(box.ID, fill("/dev/shm/data", 600))

		Refused(t, resize(t, n, box.ID, settings.Size{MemoryMiB: 512}), errdefs.Conflict, "does not fit")
		Refused(t, resize(t, n, box.ID, settings.Size{DiskMiB: 100}), errdefs.Invalid, "can only grow")
		Refused(t, resize(t, n, box.ID, settings.Size{CPUs: 1000}), errdefs.Invalid, "cpus")
		Must(t, resize(t, n, box.ID, settings.Size{}))
		Equal(t, n.Record(box.ID), box)

		Must(t, resize(t, n, box.ID, settings.Size{CPUs: 1, MemoryMiB: 4096, DiskMiB: 30 << 10}))
		want := sandbox.Resources{Isolation: sandbox.GVisor, CPUs: 1, MemoryMiB: 4096, DiskMiB: 30 << 10, MaxProcesses: box.MaxProcesses}
		Equal(t, n.Machine(box.ID).Status().Resources, want)
		Equal(t, n.Meter.Latest()[box.MachineID].Resources, want)
		Equal(t, n.Monitor.Capacity().Promised, quota.Use{Sandboxes: 1, CPUs: 1, MemoryMiB: 4096})
	})
}

func TestAResizeIsHeldToTheQuotaAndToTheHost(t *testing.T) {
	noOvercommit := withLimits(func(l *sandbox.Limits) {
		l.CPUOvercommit = 1
		l.MemoryOvercommit = 1
	})
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{})
		n.Create(sandbox.CreateRequest{})

		Refused(t, resize(t, n, box.ID, settings.Size{CPUs: 3}), errdefs.Unavailable, "limit of 4 CPUs")
		Refused(t, resize(t, n, box.ID, settings.Size{MemoryMiB: 64 << 10}), errdefs.Unavailable, "MiB of memory is promised")
		Must(t, n.Quotas.Set(t.Context(), Project, quota.Quota{Use: quota.Use{MemoryMiB: 3000}}))
		Refused(t, resize(t, n, box.ID, settings.Size{MemoryMiB: 2048}), errdefs.LimitReached, "quota")
	}, noOvercommit)
}

func TestAPausedSandboxTakesOnlyASizeThatItCanResumeIn(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Pause(n.Create(sandbox.CreateRequest{}).ID)
		Must(t, n.Quotas.Set(t.Context(), Project, quota.Quota{Use: quota.Use{MemoryMiB: 4096}}))

		Refused(t, resize(t, n, box.ID, settings.Size{MemoryMiB: 512}), errdefs.Conflict, "resume it first")
		Refused(t, resize(t, n, box.ID, settings.Size{MemoryMiB: 8192}), errdefs.LimitReached, "quota")
		Must(t, resize(t, n, box.ID, settings.Size{MemoryMiB: 4096}))
		Must(t, resize(t, n, box.ID, settings.Size{MemoryMiB: 2048}))

		n.Resume(box.ID)
		Equal(t, n.Machine(box.ID).Status().Resources.MemoryMiB, 2048)
	})
}

func TestOnlyTheDiskOfAMicroVMGrows(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{Resources: sandbox.Resources{Isolation: sandbox.MicroVM}})

		Refused(t, resize(t, n, box.ID, settings.Size{CPUs: 3}), errdefs.Invalid, "cannot change in a microVM")
		Refused(t, resize(t, n, box.ID, settings.Size{MemoryMiB: 2048}), errdefs.Invalid, "cannot change in a microVM")
		Must(t, resize(t, n, box.ID, settings.Size{DiskMiB: 30 << 10}))

		n.Pause(box.ID)
		Equal(t, n.Resume(box.ID).DiskMiB, 30<<10)
	})
}

func TestANetworkChangeIsInForceWhenItReturnsOrElseNotAtAll(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{})
		set := func(wanted sandbox.Network) error {
			return ErrorOf(n.Settings.SetNetwork(t.Context(), Project, box.ID, func(network *sandbox.Network) error {
				*network = wanted
				return nil
			}))
		}
		inForce := func() sandbox.Network { return n.Gateway.Attached()[n.Record(box.ID).MachineID].Network }

		Refused(t, set(sandbox.Network{PublicPorts: []int{0}}), errdefs.Invalid, "public_ports")
		repair := n.Faults.Fail("Agent.Trust", ErrInjected)
		Refused(t, set(sandbox.Network{Secrets: []string{"TOKEN"}}), errdefs.GuestFailed, "injected")
		Equal(t, inForce(), sandbox.Network{})

		Must(t, set(sandbox.Network{Disabled: true})) // A guest cannot hold up its own confinement.
		Equal(t, inForce(), sandbox.Network{Disabled: true})
		repair()

		Must(t, set(sandbox.Network{Secrets: []string{"TOKEN"}}))
		Equal(t, n.Machine(box.ID).Status().Trusted, Certificates)

		n.Pause(box.ID)
		Must(t, set(sandbox.Network{Headers: []sandbox.Header{{Host: "a.test", Name: "X-Key", Value: "secret"}}}))
		n.Resume(box.ID)
		Equal(t, inForce().Headers, []sandbox.Header{{Host: "a.test", Name: "X-Key", Sealed: []byte("secret")}})
		Equal(t, n.Machine(box.ID).Status().Trusted, Certificates)
	})
}

func mountedPaths(n *Node, id string) []string {
	var paths []string
	for _, mount := range n.Machine(id).Status().Mounts {
		paths = append(paths, mount.Path)
	}
	return paths
}

func TestMountsFollowASandboxThroughForksAndPauses(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{Mounts: []sandbox.Mount{{Volume: "data", Path: "/data/"}}})
		Equal(t, mountedPaths(n, box.ID), []string{"/data"})
		Equal(t, mountedPaths(n, n.Fork(box.ID).ID), []string{"/data"})

		n.Pause(box.ID)
		Equal(t, n.Faults.Count("Volumes.Sync"), 1)
		Must(t, ErrorOf(n.Settings.SetMounts(t.Context(), Project, box.ID, []sandbox.Mount{{Volume: "other", Path: "/other"}})))
		n.Resume(box.ID)
		Equal(t, mountedPaths(n, box.ID), []string{"/other"})
	})
}

func TestBadMountsAreRefused(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		box := n.Create(sandbox.CreateRequest{})
		set := func(mounts ...sandbox.Mount) error {
			return ErrorOf(n.Settings.SetMounts(t.Context(), Project, box.ID, mounts))
		}

		Refused(t, set(sandbox.Mount{Volume: "a", Path: "relative"}), errdefs.Invalid, "absolute")
		Refused(t, set(sandbox.Mount{Volume: "a", Path: "/a"}, sandbox.Mount{Volume: "b", Path: "/a/b"}), errdefs.Invalid, "another mount")
		Refused(t, set(make([]sandbox.Mount, sandbox.MaxMounts+1)...), errdefs.Invalid, "the limit is")
		Refused(t, set(sandbox.Mount{Volume: MissingVolume, Path: "/a"}), errdefs.NotFound, MissingVolume)
	})
}

func TestAGuestThatRefusesNewMountsStillLosesTheOldOnes(t *testing.T) {
	Run(t, func(t *testing.T, n *Node) {
		stays := sandbox.Mount{Volume: "stays", Path: "/stays"}
		box := n.Create(sandbox.CreateRequest{Mounts: []sandbox.Mount{stays, {Volume: "goes", Path: "/goes"}}})
		defer n.Faults.Fail("Machine.Mount", ErrInjected)()

		_, err := n.Settings.SetMounts(t.Context(), Project, box.ID, []sandbox.Mount{stays, {Volume: "comes", Path: "/comes"}})

		Refused(t, err, errdefs.Internal, "injected")
		Equal(t, n.Record(box.ID).Mounts, box.Mounts[:1])
	})
}
