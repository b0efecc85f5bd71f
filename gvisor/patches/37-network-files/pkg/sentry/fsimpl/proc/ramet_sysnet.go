package proc

import (
	"bytes"
	gocontext "context"
	"path"
	"strings"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/kernfs"
	"gvisor.dev/gvisor/pkg/sentry/inet"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/socket/netstack"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/state"
	"gvisor.dev/gvisor/pkg/usermem"
)

// sysNetTree is /proc/sys/net. It has the settings of the namespace that the caller is in.
type sysNetTree struct{}

func (fs *filesystem) newSysNetTree(ctx context.Context, root *auth.Credentials) kernfs.Inode {
	return kernfs.NewTreeRoot(ctx, root, &fs.Filesystem, fs.devMinor, linux.PROC_SUPER_MAGIC, &sysNetTree{})
}

// Entries implements kernfs.Tree.
func (*sysNetTree) Entries(ctx context.Context, dir string) map[string]linux.FileMode {
	stack, ok := inet.StackFromContext(ctx).(*netstack.Stack)
	if !ok {
		return nil
	}
	entries := make(map[string]linux.FileMode)
	for _, name := range sysNetDirs(stack, dir) {
		entries[name] = kernfs.TreeDirMode
	}
	for name := range netSettings(stack, dir) {
		entries[name] = 0o644
	}
	return entries
}

func sysNetDirs(stack *netstack.Stack, dir string) []string {
	switch dir {
	case ".":
		return []string{"core", "ipv4", "ipv6", "netfilter"}
	case "ipv4", "ipv6":
		return []string{"conf"}
	case "ipv4/conf", "ipv6/conf":
		names := []string{"all", "default"}
		for _, device := range stack.Interfaces() {
			names = append(names, device.Name)
		}
		return names
	}
	return nil
}

// MayWrite implements kernfs.Tree.
func (*sysNetTree) MayWrite(ctx context.Context) bool {
	task := kernel.TaskFromContext(ctx)
	return task != nil && task.NetworkNamespace().HasCapability(ctx, linux.CAP_NET_ADMIN)
}

// Open implements kernfs.Tree.
func (*sysNetTree) Open(ctx context.Context, file string) (vfs.DynamicBytesSource, error) {
	stack, ok := inet.StackFromContext(ctx).(*netstack.Stack)
	if !ok {
		return nil, linuxerr.ENOENT
	}
	return &sysNetFile{stack: stack, path: file}, nil
}

// sysNetFile is an open file of a sysNetTree.
type sysNetFile struct {
	stack *netstack.Stack
	path  string
}

func (f *sysNetFile) setting() (netSetting, error) {
	setting, ok := netSettings(f.stack, path.Dir(f.path))[path.Base(f.path)]
	if !ok {
		return netSetting{}, linuxerr.ENOENT
	}
	return setting, nil
}

// Generate implements vfs.DynamicBytesSource.
func (f *sysNetFile) Generate(_ context.Context, buf *bytes.Buffer) error {
	setting, err := f.setting()
	if err != nil {
		return err
	}
	buf.WriteString(setting.get() + "\n")
	return nil
}

// Write implements vfs.WritableDynamicBytesSource.
func (f *sysNetFile) Write(ctx context.Context, _ *vfs.FileDescription, src usermem.IOSequence, offset int64) (int64, error) {
	setting, err := f.setting()
	if err != nil {
		return 0, err
	}
	if offset != 0 || src.NumBytes() >= int64(hostarch.PageSize) {
		return 0, linuxerr.EINVAL
	}
	text := make([]byte, src.NumBytes())
	if _, err := src.CopyIn(ctx, text); err != nil || len(text) == 0 {
		return 0, err
	}
	if err := setting.set(ctx, strings.Fields(string(text))); err != nil {
		return 0, err
	}
	return int64(len(text)), nil
}

func init() {
	state.RegisterStruct((*sysNetTree)(nil))
	state.RegisterStruct((*sysNetFile)(nil))
}

func (*sysNetTree) StateTypeName() string { return "pkg/sentry/fsimpl/proc.sysNetTree" }

func (*sysNetTree) StateFields() []string {
	return []string{}
}

func (*sysNetTree) StateSave(state.Sink) {}

func (*sysNetTree) StateLoad(gocontext.Context, state.Source) {}

func (*sysNetFile) StateTypeName() string { return "pkg/sentry/fsimpl/proc.sysNetFile" }

func (*sysNetFile) StateFields() []string {
	return []string{"stack", "path"}
}

func (f *sysNetFile) StateSave(sink state.Sink) {
	sink.Save(0, &f.stack)
	sink.Save(1, &f.path)
}

func (f *sysNetFile) StateLoad(_ gocontext.Context, source state.Source) {
	source.Load(0, &f.stack)
	source.Load(1, &f.path)
}
