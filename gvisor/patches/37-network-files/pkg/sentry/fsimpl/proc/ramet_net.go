package proc

import (
	"bytes"
	gocontext "context"
	"fmt"
	"net"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/kernfs"
	"gvisor.dev/gvisor/pkg/sentry/inet"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/socket/netstack"
	"gvisor.dev/gvisor/pkg/sentry/socket/unix"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/state"
)

// netTree is /proc/PID/net. A file shows the namespace that the task is in when the file is opened.
type netTree struct {
	task *kernel.Task
}

func (fs *filesystem) newNetTree(ctx context.Context, task *kernel.Task) kernfs.Inode {
	root := auth.NewRootCredentials(task.PIDNamespace().UserNamespace())
	return kernfs.NewTreeRoot(ctx, root, &fs.Filesystem, fs.devMinor, linux.PROC_SUPER_MAGIC, &netTree{task: task})
}

// Entries implements kernfs.Tree.
func (*netTree) Entries(context.Context, string) map[string]linux.FileMode {
	entries := make(map[string]linux.FileMode)
	for _, name := range []string{
		"arp", "dev", "if_inet6", "ip6_tables_names", "ip_tables_names", "ipv6_route", "netlink", "netstat", "packet",
		"protocols", "psched", "ptype", "raw", "raw6", "route", "snmp", "tcp", "tcp6", "udp", "udp6", "unix",
	} {
		entries[name] = 0o444
	}
	return entries
}

// MayWrite implements kernfs.Tree.
func (*netTree) MayWrite(context.Context) bool { return false }

// Open implements kernfs.Tree.
func (t *netTree) Open(ctx context.Context, name string) (vfs.DynamicBytesSource, error) {
	namespace := t.task.GetNetworkNamespace()
	if namespace == nil {
		return nil, linuxerr.ENOENT
	}
	defer namespace.DecRef(ctx)
	stack, ok := namespace.Stack().(*netstack.Stack)
	if !ok {
		return nil, linuxerr.ENOENT
	}
	return &netFile{stack: stack, name: name}, nil
}

// netFile is an open file of a netTree.
type netFile struct {
	stack *netstack.Stack
	name  string
}

// Generate implements vfs.DynamicBytesSource.
func (f *netFile) Generate(ctx context.Context, buf *bytes.Buffer) error {
	switch f.name {
	case "arp":
		f.writeARP(buf)
	case "dev":
		return (&netDevData{stack: f.stack}).Generate(ctx, buf)
	case "if_inet6":
		return (&ifinet6{stack: f.stack}).Generate(ctx, buf)
	case "ip_tables_names", "ip6_tables_names":
		buf.WriteString("raw\nmangle\nnat\nfilter\n")
	case "netlink":
		buf.WriteString("sk       Eth Pid    Groups   Rmem     Wmem     Dump     Locks     Drops     Inode\n")
	case "netstat":
		return (&netStatData{}).Generate(ctx, buf)
	case "packet":
		buf.WriteString("sk       RefCnt Type Proto  Iface R Rmem   User   Inode\n")
	case "protocols":
		buf.WriteString("protocol  size sockets  memory press maxhdr  slab module     cl co di ac io in de sh ss gs se re sp bi br ha uh gp em\n")
	case "psched":
		buf.WriteString("000003e8 00000040 000f4240 3b9aca00\n")
	case "ptype":
		buf.WriteString("Type Device      Function\n")
	case "raw", "raw6", "tcp", "tcp6", "udp", "udp6":
		f.writeSockets(ctx, buf)
	case "route":
		return (&netRouteData{stack: f.stack}).Generate(ctx, buf)
	case "snmp":
		return (&netSnmpData{stack: f.stack}).Generate(ctx, buf)
	case "unix":
		list := &netUnixData{kernel: kernel.KernelFromContext(ctx)}
		return list.Generate(context.WithValue(ctx, inet.CtxStack, inet.Stack(f.stack)), buf)
	}
	return nil
}

// isListed reports whether a Unix socket belongs to the stack of ctx.
func isListed(ctx context.Context, file *vfs.FileDescription) bool {
	socket, ok := file.Impl().(*unix.Socket)
	return ok && socket.IsIn(inet.StackFromContext(ctx))
}

func (f *netFile) writeARP(buf *bytes.Buffer) {
	const complete = 0x2
	buf.WriteString("IP address       HW type     Flags       HW address            Mask     Device\n")
	devices := f.stack.Interfaces()
	for _, neighbor := range f.stack.Neighbors() {
		if neighbor.Family != linux.AF_INET {
			continue
		}
		flags := complete
		address := net.HardwareAddr(neighbor.LinkAddress)
		if len(address) == 0 {
			flags = 0
			address = make(net.HardwareAddr, 6)
		}
		fmt.Fprintf(buf, "%-16s 0x1         0x%-10x%s     *        %s\n", neighbor.Address, flags, address, devices[neighbor.Device].Name)
	}
}

func init() {
	state.RegisterStruct((*netTree)(nil))
	state.RegisterStruct((*netFile)(nil))
}

func (*netTree) StateTypeName() string { return "pkg/sentry/fsimpl/proc.netTree" }

func (*netTree) StateFields() []string {
	return []string{"task"}
}

func (t *netTree) StateSave(sink state.Sink) {
	sink.Save(0, &t.task)
}

func (t *netTree) StateLoad(_ gocontext.Context, source state.Source) {
	source.Load(0, &t.task)
}

func (*netFile) StateTypeName() string { return "pkg/sentry/fsimpl/proc.netFile" }

func (*netFile) StateFields() []string {
	return []string{"stack", "name"}
}

func (f *netFile) StateSave(sink state.Sink) {
	sink.Save(0, &f.stack)
	sink.Save(1, &f.name)
}

func (f *netFile) StateLoad(_ gocontext.Context, source state.Source) {
	source.Load(0, &f.stack)
	source.Load(1, &f.name)
}
