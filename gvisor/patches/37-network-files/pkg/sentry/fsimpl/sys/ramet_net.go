package sys

import (
	"bytes"
	gocontext "context"
	"fmt"
	"net"
	"path"
	"strings"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/kernfs"
	"gvisor.dev/gvisor/pkg/sentry/inet"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/state"
)

// netTree is /sys/class/net. It has the devices of the namespace that the caller is in.
type netTree struct{}

func (fs *filesystem) newNetTree(ctx context.Context, creds *auth.Credentials) kernfs.Inode {
	return kernfs.NewTreeRoot(ctx, creds, &fs.Filesystem, fs.devMinor, linux.SYSFS_MAGIC, &netTree{})
}

// Entries implements kernfs.Tree.
func (*netTree) Entries(ctx context.Context, dir string) map[string]linux.FileMode {
	stack := inet.StackFromContext(ctx)
	if stack == nil {
		return nil
	}
	entries := make(map[string]linux.FileMode)
	if dir == "." {
		for _, device := range stack.Interfaces() {
			entries[device.Name] = kernfs.TreeDirMode
		}
		return entries
	}
	for name := range netValues(stack, dir) {
		entries[name] = defaultSysMode
	}
	if path.Dir(dir) == "." {
		entries["statistics"] = kernfs.TreeDirMode
	}
	return entries
}

// MayWrite implements kernfs.Tree.
func (*netTree) MayWrite(context.Context) bool { return false }

// Open implements kernfs.Tree.
func (*netTree) Open(ctx context.Context, file string) (vfs.DynamicBytesSource, error) {
	stack := inet.StackFromContext(ctx)
	if stack == nil {
		return nil, linuxerr.ENOENT
	}
	return &netFile{stack: stack, path: file}, nil
}

// netFile is an open file of a netTree.
type netFile struct {
	stack inet.Stack
	path  string
}

// Generate implements vfs.DynamicBytesSource.
func (f *netFile) Generate(_ context.Context, buf *bytes.Buffer) error {
	value, ok := netValues(f.stack, path.Dir(f.path))[path.Base(f.path)]
	if !ok {
		return linuxerr.ENODEV
	}
	fmt.Fprintln(buf, value)
	return nil
}

// netValues returns the contents of the files in a device's directory, or in its statistics.
func netValues(stack inet.Stack, dir string) map[string]any {
	name, _, isStatistics := strings.Cut(dir, "/")
	for index, device := range stack.Interfaces() {
		if device.Name != name {
			continue
		}
		if isStatistics {
			return deviceStatistics(device.Stats)
		}
		return deviceValues(index, device)
	}
	return nil
}

func deviceValues(index int32, device inet.Interface) map[string]any {
	operstate, carrier := "down", 0
	if device.Flags&linux.IFF_RUNNING != 0 {
		operstate, carrier = "up", 1
	}
	if carrier == 1 && device.DeviceType != linux.ARPHRD_ETHER {
		operstate = "unknown"
	}
	return map[string]any{
		"addr_len":     len(device.Addr),
		"address":      net.HardwareAddr(device.Addr),
		"carrier":      carrier,
		"dormant":      0,
		"flags":        fmt.Sprintf("%#x", device.Flags&^(linux.IFF_RUNNING|linux.IFF_LOWER_UP)),
		"ifindex":      index,
		"mtu":          device.MTU,
		"operstate":    operstate,
		"tx_queue_len": 0,
		"type":         device.DeviceType,
		"uevent":       fmt.Sprintf("INTERFACE=%s\nIFINDEX=%d", device.Name, index),
	}
}

func deviceStatistics(stats inet.StatDev) map[string]any {
	return map[string]any{
		"rx_bytes":   stats[0],
		"rx_packets": stats[1],
		"rx_errors":  stats[2],
		"rx_dropped": stats[3],
		"multicast":  stats[7],
		"tx_bytes":   stats[8],
		"tx_packets": stats[9],
		"tx_errors":  stats[10],
		"tx_dropped": stats[11],
		"collisions": stats[13],
	}
}

func init() {
	state.RegisterStruct((*netTree)(nil))
	state.RegisterStruct((*netFile)(nil))
}

func (*netTree) StateTypeName() string { return "pkg/sentry/fsimpl/sys.netTree" }

func (*netTree) StateFields() []string {
	return []string{}
}

func (*netTree) StateSave(state.Sink) {}

func (*netTree) StateLoad(gocontext.Context, state.Source) {}

func (*netFile) StateTypeName() string { return "pkg/sentry/fsimpl/sys.netFile" }

func (*netFile) StateFields() []string {
	return []string{"stack", "path"}
}

func (f *netFile) StateSave(sink state.Sink) {
	sink.Save(0, &f.stack)
	sink.Save(1, &f.path)
}

func (f *netFile) StateLoad(_ gocontext.Context, source state.Source) {
	source.Load(0, &f.stack)
	source.Load(1, &f.path)
}
