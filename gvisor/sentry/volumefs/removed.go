package volumefs

import (
	"bytes"
	"errors"
	"io"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/tmpfs"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/usermem"

	"ramet/internal/storage/volume/calls"
)

// The server keeps an open file that has lost its last name, but only for the machine that has it open. A saved
// state outlasts that, and each of its copies needs a file of its own. So a save moves the data to a nameless
// file on the sandbox's disk, which from then on answers the node's calls in the server's place.

// openFiles returns those that are still on their volumes.
func openFiles(ctx context.Context, files *vfs.VirtualFilesystem) (open []*node) {
	eachFilesystem(ctx, files, func(fs *filesystem) {
		fs.mu.Lock()
		defer fs.mu.Unlock()
		for _, leaf := range fs.leaves {
			if n := leaf.Inode().(*node); n.isOpenOnVolume() {
				open = append(open, n)
			}
		}
	})
	return open
}

func (n *node) isOpenOnVolume() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.opens > 0 && n.local == nil
}

// TakeOverRemovedFiles needs a paused kernel. A file for which the disk has no room stays on its volume.
func TakeOverRemovedFiles(ctx context.Context, disk *vfs.Filesystem) {
	// One file has several nodes if it was opened under several names.
	removed := make(map[calls.FileID][]*node)
	for _, n := range openFiles(ctx, disk.VirtualFilesystem()) {
		if n.refresh(ctx) == nil && n.known().Links == 0 {
			_ = n.InvalidateUnsavable(ctx) // It writes the mapped pages back, and never fails.
			removed[n.known().FileID] = append(removed[n.known().FileID], n)
		}
	}
	for _, nodes := range removed {
		local, err := nodes[0].copyTo(ctx, disk)
		if err != nil {
			continue
		}
		for _, n := range nodes {
			local.IncRef()
			n.mu.Lock()
			n.local = local
			n.mu.Unlock()
			n.closeOnServer(ctx, 0)
		}
		local.DecRef(ctx)
	}
	writeBackLocalFiles(ctx)
}

// writeBackLocalFiles must come before the disk is saved, and so cannot wait for the kernel's own call.
func writeBackLocalFiles(ctx context.Context) {
	for _, n := range cached.all() {
		if local := n.borrowLocal(); local != nil {
			_ = n.InvalidateUnsavable(ctx)
			local.DecRef(ctx)
		}
	}
}

func (n *node) copyTo(ctx context.Context, disk *vfs.Filesystem) (*vfs.FileDescription, error) {
	if err := n.refresh(ctx); err != nil {
		return nil, err
	}
	mount := disk.VirtualFilesystem().NewDisconnectedMount(disk, nil, &vfs.MountOptions{Internal: true, Flags: vfs.MountFlags{NoATime: true}})
	defer mount.DecRef(ctx)
	local, err := tmpfs.NewMemfd(ctx, auth.CredentialsFromContext(ctx), mount, false, "removed")
	if err != nil {
		return nil, err
	}
	if err := n.fill(ctx, local); err != nil {
		local.DecRef(ctx)
		return nil, err
	}
	return local, nil
}

func (n *node) fill(ctx context.Context, local *vfs.FileDescription) error {
	a := n.known()
	room, err := local.StatFS(ctx)
	if err != nil {
		return err
	}
	if uint64(min(a.Blocks*512, a.Size)) > room.BlocksAvailable*uint64(room.BlockSize) {
		return linuxerr.ENOSPC
	}
	buffer := buffers.Get().(*[calls.MaxData]byte)
	defer buffers.Put(buffer)
	for offset := int64(0); offset < a.Size; offset += calls.MaxData {
		reply, err := n.do(ctx, calls.Arguments{Op: calls.Read, Offset: offset, Length: calls.MaxData}, nil, buffer[:])
		if err != nil {
			return err
		}
		if err := writeSparsely(ctx, local, reply.Data, offset); err != nil {
			return err
		}
	}
	const everything = calls.SetMode | calls.SetUID | calls.SetGID | calls.SetAccessed | calls.SetModified
	if err := changeLocal(ctx, local, calls.Arguments{Changes: calls.SetLength, Length: a.Size}); err != nil {
		return err
	}
	return changeLocal(ctx, local, calls.Arguments{Changes: everything, Mode: a.Mode, UID: a.UID, GID: a.GID, Accessed: a.Accessed, Modified: a.Modified})
}

var zeroBlock [4096]byte

// writeSparsely leaves holes for blocks of zeros.
func writeSparsely(ctx context.Context, local *vfs.FileDescription, data []byte, offset int64) error {
	for start, end := 0, 0; start < len(data); start = end + len(zeroBlock) {
		end = start
		for end < len(data) && !bytes.HasPrefix(data[end:], zeroBlock[:]) {
			end = min(end+len(zeroBlock), len(data))
		}
		if err := writeLocal(ctx, local, data[start:end], offset+int64(start)); err != nil {
			return err
		}
	}
	return nil
}

func writeLocal(ctx context.Context, local *vfs.FileDescription, data []byte, offset int64) error {
	done, err := local.PWrite(ctx, usermem.BytesIOSequence(data), offset, vfs.WriteOptions{})
	if err == nil && done < int64(len(data)) {
		return linuxerr.ENOSPC
	}
	return err
}

// changeLocal acts as root, since the node has checked the caller's rights.
func changeLocal(ctx context.Context, local *vfs.FileDescription, wanted calls.Arguments) error {
	stat := linux.Statx{
		Mode: uint16(wanted.Mode & 0o777), UID: wanted.UID, GID: wanted.GID, Size: uint64(wanted.Length),
		Atime: linux.NsecToStatxTimestamp(wanted.Accessed), Mtime: linux.NsecToStatxTimestamp(wanted.Modified),
	}
	for mask, change := range changesByMask {
		if wanted.Changes&change != 0 {
			stat.Mask |= mask
		}
	}
	return local.SetStat(auth.ContextWithCredentials(ctx, local.Credentials()), vfs.SetStatOptions{Stat: stat})
}

// borrowLocal returns a reference, or nil if the file is on its volume.
func (n *node) borrowLocal() *vfs.FileDescription {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.local != nil {
		n.local.IncRef()
	}
	return n.local
}

// reserve takes the disk's room for mapped pages before they are written, since nobody could be told afterwards.
func (n *node) reserve(ctx context.Context, start, end uint64) error {
	local := n.borrowLocal()
	if local == nil {
		return nil
	}
	defer local.DecRef(ctx)
	return allocateLocal(local, start, end)
}

// allocateLocal does without the task's context, with which a signal would cut it short.
func allocateLocal(local *vfs.FileDescription, start, end uint64) error {
	return local.Allocate(context.Background(), 0, start, end-start)
}

// answer has a call on the node carried out by whoever has its data.
func (n *node) answer(ctx context.Context, request *calls.Request, into []byte) (reply calls.Reply, err error) {
	local := n.borrowLocal()
	if local == nil {
		return call(ctx, request, into)
	}
	defer local.DecRef(ctx)
	switch request.Op {
	case calls.Stat, calls.Open, calls.Sync, calls.Lock, calls.Relock, calls.TestLock:
	case calls.Read:
		reply.Data, err = readLocal(ctx, local, into[:request.Length], request.Offset)
	case calls.Write:
		reply.Offset = request.Offset
		err = writeLocal(ctx, local, request.Data, reply.Offset)
	case calls.Append:
		reply.Offset = localAttributes(ctx, local).Size
		err = writeLocal(ctx, local, request.Data, reply.Offset)
	case calls.Grow:
		err = growLocal(ctx, local, request.Length)
	case calls.Seek:
		reply.Offset, err = local.Seek(ctx, request.Offset, int32(request.Mode))
	case calls.Punch:
		err = local.Allocate(ctx, linux.FALLOC_FL_PUNCH_HOLE|linux.FALLOC_FL_KEEP_SIZE, uint64(request.Offset), uint64(request.Length))
	case calls.Change:
		err = changeLocal(ctx, local, request.Arguments)
	default:
		err = linuxerr.ENOENT
	}
	reply.Attributes = localAttributes(ctx, local)
	reply.FileID = request.File
	return reply, err
}

func growLocal(ctx context.Context, local *vfs.FileDescription, length int64) error {
	size := localAttributes(ctx, local).Size
	if length <= size {
		return nil
	}
	return allocateLocal(local, uint64(size), uint64(length))
}

func readLocal(ctx context.Context, local *vfs.FileDescription, into []byte, offset int64) ([]byte, error) {
	done, err := local.PRead(ctx, usermem.BytesIOSequence(into), offset, vfs.ReadOptions{})
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return into[:done], err
}

func localAttributes(ctx context.Context, local *vfs.FileDescription) calls.Attributes {
	s, _ := local.Stat(ctx, vfs.StatOptions{Mask: linux.STATX_BASIC_STATS}) // A tmpfs cannot fail.
	return calls.Attributes{
		Mode: uint32(s.Mode), UID: s.UID, GID: s.GID, Size: int64(s.Size), Blocks: int64(s.Blocks),
		Accessed: s.Atime.ToNsecCapped(), Modified: s.Mtime.ToNsecCapped(), Changed: s.Ctime.ToNsecCapped(),
	}
}
