package volumefs

import (
	"sync"
	"sync/atomic"
	"time"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/atomicbitops"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/kernfs"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/socket/unix/transport"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"ramet/internal/storage/volume/cache"
	"ramet/internal/storage/volume/calls"
)

// node is one name on a volume. It implements kernfs.Inode.
type node struct {
	kernfs.InodeNoopRefCount
	kernfs.InodeNotAnonymous
	kernfs.InodeWatches
	fs *filesystem
	pages
	// foundStale keeps an open from being tried again for ever.
	foundStale atomic.Bool
	// mayBePinned is set by each call after which the server expects a Close.
	mayBePinned atomic.Bool
	// livesElsewhere is set once a watched file has lost this name, but has others.
	livesElsewhere atomicbitops.Bool

	// openMu is held while a descriptor is opened or closed, and guards claim.
	openMu sync.Mutex
	claim  cache.Claim

	mu     sync.Mutex
	parent *node
	name   string
	// attributes are as of the last call.
	attributes calls.Attributes
	// stamp is zero unless the attributes were found by the node's path.
	stamp cache.Stamp
	opens int
	// lease is nil until the node is first opened.
	lease *lease
	// local has the data of a removed file that a save has taken over, until it is closed.
	local *vfs.FileDescription
	// announcedOn is the last connection on which the server was told that it is open.
	announcedOn uint64
	// fifo is nil until a named pipe is first opened.
	fifo *namedPipe
	// endpoint is the socket that this sandbox has bound to the name.
	endpoint transport.BoundEndpoint
}

func (n *node) known() calls.Attributes {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.attributes
}

// file returns the attributes with their stamp.
func (n *node) file() cache.File {
	n.mu.Lock()
	defer n.mu.Unlock()
	return cache.File{Attributes: n.attributes, Stamp: n.stamp}
}

func (n *node) path() string {
	var buffer [256]byte
	return string(n.appendPath(buffer[:0]))
}

func (n *node) appendPath(path []byte) []byte {
	n.mu.Lock()
	parent, name := n.parent, n.name
	n.mu.Unlock()
	if parent == nil {
		return path
	}
	path = parent.appendPath(path)
	if len(path) > 0 {
		path = append(path, '/')
	}
	return append(path, name...)
}

func (n *node) pathOf(child string) string {
	if own := n.path(); own != "" {
		return own + "/" + child
	}
	return child
}

// isKnownByPath reports whether a node of some kind is whichever such file has its path. Their ids do not outlast a volume's move.
func isKnownByPath(kind uint32) bool {
	return kind == linux.S_IFDIR || kind == linux.S_IFIFO || kind == linux.S_IFSOCK
}

// request names the node.
func (n *node) request(arguments calls.Arguments, data []byte) *calls.Request {
	if arguments.Op == calls.Link || !isKnownByPath(uint32(n.Mode().FileType())) {
		arguments.File = n.known().FileID
	}
	return &calls.Request{Arguments: arguments, Mount: n.fs.key, Path: n.path(), Data: data}
}

// do makes a call that answers with the node's attributes.
func (n *node) do(ctx context.Context, arguments calls.Arguments, data, into []byte) (calls.Reply, error) {
	return n.doStamped(ctx, cache.Stamp{}, arguments, data, into)
}

func (n *node) doStamped(ctx context.Context, stamp cache.Stamp, arguments calls.Arguments, data, into []byte) (calls.Reply, error) {
	if n.isLost() {
		return calls.Reply{}, linuxerr.ESTALE
	}
	if arguments.Op.Pins() {
		n.mayBePinned.Store(true)
	}
	reply, err := n.answer(ctx, n.request(arguments, data), into)
	if err == nil && !n.learn(cache.File{Attributes: reply.Attributes, Stamp: stamp}) {
		err = linuxerr.ESTALE
	}
	return reply, err
}

// learn takes new attributes, unless they are of another file. Without a stamp, the old one stays only if nothing has changed.
func (n *node) learn(now cache.File) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	kind := n.attributes.Mode & linux.S_IFMT
	same := now.Mode&linux.S_IFMT == kind && (isKnownByPath(kind) || now.FileID == n.attributes.FileID)
	if !same {
		return false
	}
	if now.Stamp != (cache.Stamp{}) || now.Attributes != n.attributes {
		n.stamp = now.Stamp
	}
	n.attributes = now.Attributes
	return true
}

func (n *node) refresh(ctx context.Context) error {
	file := n.file()
	if !n.isLost() && n.fs.cached().IsCurrent(ctx, &file) {
		return nil
	}
	// The server may find an open file without its path, so only a directory's answer gets a stamp.
	var stamp cache.Stamp
	if n.Mode().IsDir() {
		stamp = n.fs.cached().Now(ctx)
	}
	_, err := n.doStamped(ctx, stamp, calls.Arguments{Op: calls.Stat}, nil, nil)
	return err
}

func (n *node) Mode() linux.FileMode { return linux.FileMode(n.known().Mode) }
func (n *node) UID() auth.KUID       { return auth.KUID(n.known().UID) }
func (n *node) GID() auth.KGID       { return auth.KGID(n.known().GID) }

// Keep must be true where files can be made and removed.
func (*node) Keep() bool { return true }

func (n *node) RegisterDentry(d *kernfs.Dentry) {
	if !n.Mode().IsDir() {
		n.fs.mu.Lock()
		defer n.fs.mu.Unlock()
		n.fs.leaves = append(n.fs.leaves, d)
	}
}

// UnregisterDentry is called when the node's name has gone, and nothing holds it any more.
func (n *node) UnregisterDentry(*kernfs.Dentry) {
	n.setEndpoint(nil)
	if w := n.watched(); w != nil && w.watches.Size() == 0 {
		listener.forget(w)
	}
}

// Valid checks each time, since others change the volume too.
func (n *node) Valid(ctx context.Context, parent *kernfs.Dentry, name string) bool {
	if n.isLost() {
		return false
	}
	if file := n.file(); !n.fs.cached().IsInPlace(ctx, &file) {
		found, err := parent.Inode().(*node).find(ctx, name)
		if err != nil || !n.learn(found) {
			return false
		}
	}
	n.announce(ctx) // Its name may be about to go.
	return true
}

func (n *node) CheckPermissions(ctx context.Context, creds *auth.Credentials, wanted vfs.AccessTypes) error {
	check := func() error { return vfs.GenericCheckPermissions(creds, wanted, n.Mode(), nil, n.UID(), n.GID()) }
	if check() == nil {
		return nil
	} else if err := n.refresh(ctx); err != nil { // The root and a working directory are not looked up.
		return err
	}
	return check()
}

// Stat follows Valid, but for a directory in which a path may have begun.
func (n *node) Stat(ctx context.Context, _ *vfs.Filesystem, opts vfs.StatOptions) (linux.Statx, error) {
	if n.Mode().IsDir() && opts.Sync != linux.AT_STATX_DONT_SYNC {
		if err := n.refresh(ctx); err != nil {
			return linux.Statx{}, err
		}
	}
	return n.statx(), nil
}

func (n *node) statx() linux.Statx {
	a := n.known()
	return linux.Statx{
		Mask: linux.STATX_BASIC_STATS, Blksize: calls.MaxData / 2, DevMajor: linux.UNNAMED_MAJOR, DevMinor: n.fs.device,
		Ino: a.Inode, Mode: uint16(a.Mode), Nlink: a.Links, UID: a.UID, GID: a.GID, Size: uint64(a.Size), Blocks: uint64(a.Blocks),
		Atime: linux.NsecToStatxTimestamp(a.Accessed), Mtime: linux.NsecToStatxTimestamp(a.Modified), Ctime: linux.NsecToStatxTimestamp(a.Changed),
	}
}

var changesByMask = map[uint32]uint32{
	linux.STATX_MODE: calls.SetMode, linux.STATX_UID: calls.SetUID, linux.STATX_GID: calls.SetGID,
	linux.STATX_SIZE: calls.SetLength, linux.STATX_ATIME: calls.SetAccessed, linux.STATX_MTIME: calls.SetModified,
}

func (n *node) SetStat(ctx context.Context, _ *vfs.Filesystem, creds *auth.Credentials, opts vfs.SetStatOptions) error {
	if err := vfs.CheckSetStat(ctx, creds, &opts, n.Mode(), nil, n.UID(), n.GID()); err != nil {
		return err
	}
	nanoseconds := func(t linux.StatxTimestamp) int64 {
		if t.Nsec == linux.UTIME_NOW {
			return time.Now().UnixNano()
		}
		return t.ToNsecCapped()
	}
	s := opts.Stat
	arguments := calls.Arguments{Mode: uint32(s.Mode), UID: s.UID, GID: s.GID, Length: int64(s.Size), Accessed: nanoseconds(s.Atime), Modified: nanoseconds(s.Mtime)}
	for mask, change := range changesByMask {
		if s.Mask&mask != 0 {
			arguments.Changes |= change
		}
	}
	return n.change(ctx, arguments)
}

func (n *node) change(ctx context.Context, arguments calls.Arguments) error {
	arguments.Op = calls.Change
	_, err := n.do(ctx, arguments, nil, nil)
	if err == nil && arguments.Changes&calls.SetLength != 0 {
		n.truncatePages(uint64(arguments.Length))
	}
	return err
}

func (n *node) StatFS(ctx context.Context, _ *vfs.Filesystem) (linux.Statfs, error) {
	const block = 4096
	reply, err := call(ctx, &calls.Request{Arguments: calls.Arguments{Op: calls.Space}, Mount: n.fs.key}, nil)
	all, free := uint64(reply.Size/block), uint64(reply.Offset/block)
	return linux.Statfs{
		Type: linux.V9FS_MAGIC, BlockSize: block, FragmentSize: block, NameLength: linux.NAME_MAX,
		Blocks: all, BlocksFree: free, BlocksAvailable: free, Files: all, FilesFree: free,
	}, err
}

func (n *node) Readlink(ctx context.Context, _ *vfs.Mount) (string, error) {
	reply, err := n.do(ctx, calls.Arguments{Op: calls.ReadLink}, nil, make([]byte, linux.PATH_MAX))
	return string(reply.Data), err
}

func (n *node) Getlink(ctx context.Context, mount *vfs.Mount) (vfs.VirtualDentry, string, error) {
	target, err := n.Readlink(ctx, mount)
	return vfs.VirtualDentry{}, target, err
}
