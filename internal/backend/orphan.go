package backend

import (
	"context"
	"errors"
	"io"
	"time"

	"ramet/internal/backend/gpu"
	"ramet/internal/sandbox"
	"ramet/internal/sys/cgroup"
)

var errGone = errors.New("the sandbox's sentry is gone")

// hostShare is what a machine holds on the host, whether or not its process can be reached: a cgroup, and perhaps GPUs.
type hostShare struct {
	id    string
	group cgroup.Group
	gpus  *gpu.Host
}

func (r *Runtime) hostShareOf(id string) hostShare {
	return hostShare{id: id, group: r.cgroups.Group(id), gpus: r.gpus}
}

func (h hostShare) ID() string { return h.id }

func (h hostShare) SetIdle(idle bool) error { return h.group.SetIdle(idle) }

func (h hostShare) CPUTime() time.Duration { return h.group.CPUTime() }

// release removes the cgroup with all its processes.
func (h hostShare) release() (sandbox.Death, error) {
	death := sandbox.Death{OutOfMemory: h.group.OOMKilled()}
	if err := h.group.Destroy(); err != nil {
		return death, err
	}
	// Only now has the machine surely closed its GPUs.
	h.gpus.Free(func(id string) bool { return id == h.id })
	return death, nil
}

// orphan is a machine whose descriptors no launcher holds. It can only be measured and destroyed.
type orphan struct{ hostShare }

func (r *Runtime) orphan(id string) orphan { return orphan{r.hostShareOf(id)} }

func (o orphan) MemoryInUse() sandbox.Usage { return sandbox.Usage{o.id: o.group.MemoryInUse()} }

func (orphan) DiskInUse() sandbox.Usage { return nil }

func (o orphan) Kill() { o.group.KillFrozen() }

func (o orphan) Destroy() (sandbox.Death, error) { return o.release() }

func (orphan) Channel() (io.ReadCloser, io.WriteCloser, error) { return nil, nil, errGone }

func (orphan) ImageError(time.Time) error { return errGone }

func (orphan) NIC() (int, error) { return 0, errGone }

func (orphan) Snapshot(context.Context, sandbox.SaveOptions) (sandbox.Snapshot, error) {
	return nil, errGone
}

func (orphan) Continue(context.Context) error { return errGone }

func (orphan) Resize(context.Context, sandbox.Resources, sandbox.Resources) error { return errGone }

func (orphan) Mount(context.Context, []sandbox.Mount, int) error { return errGone }

func (orphan) LimitDisk(context.Context, int64) error { return errGone }

func (orphan) Measure(context.Context) (sandbox.Contents, error) { return sandbox.Contents{}, errGone }
