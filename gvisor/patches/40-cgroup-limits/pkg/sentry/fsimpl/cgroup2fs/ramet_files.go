package cgroup2fs

import (
	"bytes"
	"fmt"
	"math"
	"math/bits"
	"strings"

	"gvisor.dev/gvisor/pkg/bitmap"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/kernfs"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/usage"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/usermem"
)

// Each command has a cgroup, which a save must write. So the files that gVisor
// lacks are made only when a program looks for one or lists the directory.

var (
	lazyMemoryFiles = []string{"memory.stat", "memory.swap.current", "memory.swap.max", "memory.min", "memory.low"}
	lazyCpusetFiles = []string{"cpuset.cpus.effective", "cpuset.mems.effective"}
	// Inside a container on Linux, the top of the tree is the container's own cgroup, and has these.
	lazyRootMemoryFiles = []string{"memory.max", "memory.high", "memory.current", "memory.stat", "memory.swap.current", "memory.swap.max"}
	lazyRootCPUFiles    = []string{"cpu.max"}
)

// peakFile exists only once a cgroup has had a limit, since nothing follows the use of any other.
const peakFile = "memory.peak"

func lazyFileNames(ctrl controller) []string {
	switch ctrl := ctrl.(type) {
	case *memory:
		if ctrl.parent == nil {
			return lazyRootMemoryFiles
		}
		if ctrl.hasLimit() {
			return append([]string{peakFile}, lazyMemoryFiles...)
		}
		return lazyMemoryFiles
	case *cpu:
		if ctrl.parent == nil {
			return lazyRootCPUFiles
		}
	case *cpuset:
		return lazyCpusetFiles
	}
	return nil
}

// allFileNames returns the files that must go when a controller is disabled.
func allFileNames(ctrl controller) []string {
	names := append(ctrl.interfaceFileNames(), lazyFileNames(ctrl)...)
	if _, isMemory := ctrl.(*memory); isMemory {
		return append(names, peakFile)
	}
	return names
}

func (c *cgroup) addLazyFiles(ctx context.Context) {
	c.fs.treeMu.RLock()
	defer c.fs.treeMu.RUnlock()
	for _, ctrl := range c.ctrls {
		for _, name := range lazyFileNames(ctrl) {
			file := &lazyFile{c: c, ctrl: ctrl, name: name}
			def := interfaceFile{name: name, source: file, perm: 0444, ctrl: ctrl}
			if file.setting() != nil {
				def.perm = 0644
			}
			_, _ = c.OrderedChildren.Inserter(name, func() kernfs.Inode { // It may be there already.
				return c.fs.newInode(ctx, c.UID(), c.GID(), c, def)
			})
		}
	}
}

func (c *cgroup) lookUpWithLazyFiles(ctx context.Context, name string) (kernfs.Inode, error) {
	inode, err := c.OrderedChildren.Lookup(ctx, name)
	if err == nil || !(strings.HasPrefix(name, "memory.") || strings.HasPrefix(name, "cpu")) {
		return inode, err
	}
	c.addLazyFiles(ctx)
	return c.OrderedChildren.Lookup(ctx, name)
}

// lazyFile implements vfs.WritableDynamicBytesSource.
type lazyFile struct {
	c    *cgroup
	ctrl controller
	name string
}

// setting returns where the file's value is kept, or nil if the guest cannot change it.
func (f *lazyFile) setting() *int64 {
	m, ok := f.ctrl.(*memory)
	if !ok || m.parent == nil {
		return nil
	}
	switch f.name {
	case "memory.min":
		return &m.limit.min
	case "memory.low":
		return &m.limit.low
	case "memory.swap.max":
		return &m.limit.swapMax
	}
	return nil
}

// Generate implements vfs.DynamicBytesSource.Generate.
func (f *lazyFile) Generate(ctx context.Context, buf *bytes.Buffer) error {
	k := kernel.KernelFromContext(ctx)
	switch ctrl := f.ctrl.(type) {
	case *memory:
		f.generateMemory(k, ctrl, buf)
	case *cpu:
		period := ctrl.periodUSec.Load()
		fmt.Fprintln(buf, int64(k.ApplicationCores())*period, period)
	case *cpuset:
		f.generateCpuset(k, ctrl, buf)
	}
	return nil
}

func (f *lazyFile) generateMemory(k *kernel.Kernel, m *memory, buf *bytes.Buffer) {
	if setting := f.setting(); setting != nil {
		m.limit.mu.Lock()
		defer m.limit.mu.Unlock()
		writeLimit(buf, *setting)
		return
	}
	switch f.name {
	case "memory.max":
		fmt.Fprintln(buf, usage.MaximumTotalMemoryBytes)
	case "memory.high":
		writeLimit(buf, math.MaxInt64)
	case "memory.current":
		fmt.Fprintln(buf, m.currentUse(k).total())
	case "memory.stat":
		writeMemoryStat(buf, m.currentUse(k))
	case "memory.swap.current", "memory.swap.max":
		fmt.Fprintln(buf, 0)
	case peakFile:
		m.currentUse(k)
		m.limit.mu.Lock()
		defer m.limit.mu.Unlock()
		fmt.Fprintln(buf, m.limit.peak)
	}
}

func writeLimit(buf *bytes.Buffer, limit int64) {
	if limit == math.MaxInt64 {
		buf.WriteString("max\n")
		return
	}
	fmt.Fprintln(buf, limit)
}

// writeMemoryStat has no inactive pages, since nothing is reclaimed. Linux counts shared memory both as a file's and on the anonymous lists.
func writeMemoryStat(buf *bytes.Buffer, use memoryUse) {
	fmt.Fprintf(buf, "anon %d\nfile %d\nshmem %d\n", use.anonymous, use.shared, use.shared)
	fmt.Fprintf(buf, "inactive_anon 0\nactive_anon %d\n", use.anonymous+use.shared)
	buf.WriteString("inactive_file 0\nactive_file 0\nunevictable 0\n")
}

func (f *lazyFile) generateCpuset(k *kernel.Kernel, cs *cpuset, buf *bytes.Buffer) {
	if f.name == "cpuset.mems.effective" {
		fmt.Fprintln(buf, 0)
		return
	}
	list := bitmap.New(64)
	for cpus := cs.effective(k); cpus != 0; cpus &= cpus - 1 {
		list.Add(uint32(bits.TrailingZeros64(cpus)))
	}
	fmt.Fprintln(buf, bitmap.FormatList(&list))
}

// Write implements vfs.WritableDynamicBytesSource.Write. Its caller has bounded the length.
func (f *lazyFile) Write(ctx context.Context, _ *vfs.FileDescription, src usermem.IOSequence, _ int64) (int64, error) {
	setting := f.setting()
	if setting == nil {
		return 0, linuxerr.EPERM
	}
	text := make([]byte, src.NumBytes())
	if _, err := src.CopyIn(ctx, text); err != nil {
		return 0, err
	}
	value, err := parseMemoryLimit(strings.TrimSpace(string(text)))
	if err != nil {
		return 0, linuxerr.EINVAL
	}
	limit := &f.ctrl.(*memory).limit
	limit.mu.Lock()
	defer limit.mu.Unlock()
	*setting = value
	return int64(len(text)), nil
}
