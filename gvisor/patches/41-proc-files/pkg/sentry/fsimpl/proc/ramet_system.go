package proc

import (
	"bytes"
	stdcontext "context"
	"fmt"
	"math"

	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/kernfs"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/usage"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/state"
)

// addSystemFiles adds what monitoring tools expect. A sandbox has no block device and no swap.
func (fs *filesystem) addSystemFiles(ctx context.Context, root *auth.Credentials, contents map[string]kernfs.Inode) {
	contents["vmstat"] = fs.newInode(ctx, root, 0444, &vmstatData{})
	contents["diskstats"] = fs.newInode(ctx, root, 0444, newStaticFile(""))
	contents["partitions"] = fs.newInode(ctx, root, 0444, newStaticFile(""))
	contents["swaps"] = fs.newInode(ctx, root, 0444, newStaticFile("Filename\t\t\t\tType\t\tSize\t\tUsed\t\tPriority\n"))
}

// inotifyLimits are what file watchers read before they start. The sentry bounds only the queue.
func (fs *filesystem) inotifyLimits(ctx context.Context, root *auth.Credentials) map[string]kernfs.Inode {
	showing := func(limit int) kernfs.Inode { return fs.newInode(ctx, root, 0444, newStaticFile(fmt.Sprintln(limit))) }
	return map[string]kernfs.Inode{
		"max_queued_events":  showing(vfs.MaxQueuedInotifyEvents),
		"max_user_instances": showing(math.MaxInt32),
		"max_user_watches":   showing(math.MaxInt32),
	}
}

// vmstatData is /proc/vmstat. It leaves out what the sentry does not count, such as the faults that the host handles.
type vmstatData struct{ dynamicBytesFileSetAttr }

// Generate implements vfs.DynamicBytesSource.Generate.
func (*vmstatData) Generate(ctx context.Context, buf *bytes.Buffer) error {
	k := kernel.KernelFromContext(ctx)
	_ = k.MemoryFile().UpdateUsage(nil) // The last scan's figures will do.
	stats, used := usage.MemoryAccounting.Copy()
	total := usage.TotalMemory(k.MemoryFile().TotalSize(), used)
	writePages := func(name string, bytes uint64) { fmt.Fprintln(buf, name, bytes>>hostarch.PageShift) }
	writePages("nr_free_pages", total-min(total, used))
	writePages("nr_inactive_anon", 0)
	writePages("nr_active_anon", stats.Anonymous+stats.Tmpfs)
	writePages("nr_anon_pages", stats.Anonymous)
	writePages("nr_file_pages", stats.PageCache+stats.Mapped+stats.Tmpfs)
	writePages("nr_shmem", stats.Tmpfs)
	buf.WriteString("pgpgin 0\npgpgout 0\npswpin 0\npswpout 0\n")
	fmt.Fprintln(buf, "oom_kill", k.Cgroup2FS().RootCgroup().OOMKills())
	return nil
}

// bootIDData asks the kernel at each read, since each copy of a sandbox gets a new id.
type bootIDData struct{ dynamicBytesFileSetAttr }

// Generate implements vfs.DynamicBytesSource.Generate.
func (*bootIDData) Generate(ctx context.Context, buf *bytes.Buffer) error {
	fmt.Fprintln(buf, kernel.KernelFromContext(ctx).BootID())
	return nil
}

func init() {
	state.RegisterStruct((*vmstatData)(nil))
	state.RegisterStruct((*bootIDData)(nil))
}

func (*vmstatData) StateTypeName() string       { return "pkg/sentry/fsimpl/proc.vmstatData" }
func (*vmstatData) StateFields() []string       { return []string{"dynamicBytesFileSetAttr"} }
func (d *vmstatData) StateSave(sink state.Sink) { sink.Save(0, &d.dynamicBytesFileSetAttr) }

func (d *vmstatData) StateLoad(_ stdcontext.Context, source state.Source) {
	source.Load(0, &d.dynamicBytesFileSetAttr)
}

func (*bootIDData) StateTypeName() string       { return "pkg/sentry/fsimpl/proc.bootIDData" }
func (*bootIDData) StateFields() []string       { return []string{"dynamicBytesFileSetAttr"} }
func (d *bootIDData) StateSave(sink state.Sink) { sink.Save(0, &d.dynamicBytesFileSetAttr) }

func (d *bootIDData) StateLoad(_ stdcontext.Context, source state.Source) {
	source.Load(0, &d.dynamicBytesFileSetAttr)
}
