package kernfs

import (
	gocontext "context"
	"maps"
	"path"
	"slices"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/state"
)

// TreeDirMode is the mode of a Tree's directories.
const TreeDirMode = linux.ModeDirectory | 0o555

// A Tree has files that depend on who asks, and when. It must be savable. Paths are relative to its root, which is ".".
type Tree interface {
	// Entries returns the modes of a directory's entries by name, or nil if there is no such directory.
	Entries(ctx context.Context, dir string) map[string]linux.FileMode
	// Open returns the savable contents of a file.
	Open(ctx context.Context, file string) (vfs.DynamicBytesSource, error)
	// MayWrite reports whether the caller may write the files that have a writable mode.
	MayWrite(ctx context.Context) bool
}

// treeNode is the place of an inode in a Tree. It holds nothing of what it shows, so a cached one keeps nothing alive.
type treeNode struct {
	tree  Tree
	path  string
	fs    *Filesystem
	magic uint64
}

// NewTreeRoot returns the root directory of a tree, in a file system whose statfs has that magic number.
func NewTreeRoot(ctx context.Context, creds *auth.Credentials, fs *Filesystem, devMinor uint32, magic uint64, tree Tree) Inode {
	root := treeNode{tree: tree, path: ".", fs: fs, magic: magic}
	return root.newInode(ctx, creds, devMinor, TreeDirMode)
}

func (n treeNode) newInode(ctx context.Context, creds *auth.Credentials, devMinor uint32, mode linux.FileMode) Inode {
	if mode.FileType() != linux.ModeDirectory {
		file := &treeFile{node: n}
		file.Init(ctx, creds, linux.UNNAMED_MAJOR, devMinor, n.fs.NextIno(), nil, mode.Permissions())
		file.SetDataSourceProvider(file)
		return file
	}
	dir := &treeDir{node: n, creds: creds}
	dir.StaticDirectory.Init(ctx, creds, linux.UNNAMED_MAJOR, devMinor, n.fs.NextIno(), mode.Permissions(), GenericDirectoryFDOptions{SeekEnd: SeekEndZero})
	dir.InitRefs()
	dir.OrderedChildren.Init(OrderedChildrenOptions{})
	return dir
}

func (n *treeNode) exists(ctx context.Context) bool {
	if n.path == "." {
		return true
	}
	_, ok := n.tree.Entries(ctx, path.Dir(n.path))[path.Base(n.path)]
	return ok
}

type treeDir struct {
	StaticDirectory
	node  treeNode
	creds *auth.Credentials
}

// Lookup implements Inode.Lookup.
func (d *treeDir) Lookup(ctx context.Context, name string) (Inode, error) {
	mode, ok := d.node.tree.Entries(ctx, d.node.path)[name]
	if !ok {
		return nil, linuxerr.ENOENT
	}
	child := d.node
	child.path = path.Join(child.path, name)
	return child.newInode(ctx, d.creds, d.DevMinor(), mode), nil
}

// IterDirents implements Inode.IterDirents.
func (d *treeDir) IterDirents(ctx context.Context, _ *vfs.Mount, callback vfs.IterDirentsCallback, offset, relOffset int64) (int64, error) {
	entries := d.node.tree.Entries(ctx, d.node.path)
	names := slices.Sorted(maps.Keys(entries))
	if relOffset < 0 || relOffset >= int64(len(names)) {
		return offset, nil
	}
	for _, name := range names[relOffset:] {
		entry := vfs.Dirent{Name: name, Type: linux.DT_REG, Ino: d.node.fs.NextIno(), NextOff: offset + 1}
		if entries[name].FileType() == linux.ModeDirectory {
			entry.Type = linux.DT_DIR
		}
		if err := callback.Handle(entry); err != nil {
			return offset, err
		}
		offset++
	}
	return offset, nil
}

// Valid implements Inode.Valid.
func (d *treeDir) Valid(ctx context.Context, _ *Dentry, _ string) bool { return d.node.exists(ctx) }

// StatFS implements Inode.StatFS.
func (d *treeDir) StatFS(context.Context, *vfs.Filesystem) (linux.Statfs, error) {
	return vfs.GenericStatFS(d.node.magic), nil
}

type treeFile struct {
	DynamicBytesFile
	node treeNode
}

// DataSource implements DataSourceProvider.
func (f *treeFile) DataSource(ctx context.Context) (vfs.DynamicBytesSource, error) {
	return f.node.tree.Open(ctx, f.node.path)
}

// CheckPermissions implements Inode.CheckPermissions.
func (f *treeFile) CheckPermissions(ctx context.Context, _ *auth.Credentials, access vfs.AccessTypes) error {
	if access.MayExec() {
		return linuxerr.EACCES
	}
	if access.MayWrite() && (f.Mode()&0o200 == 0 || !f.node.tree.MayWrite(ctx)) {
		return linuxerr.EACCES
	}
	return nil
}

// Valid implements Inode.Valid.
func (f *treeFile) Valid(ctx context.Context, _ *Dentry, _ string) bool { return f.node.exists(ctx) }

// StatFS implements Inode.StatFS.
func (f *treeFile) StatFS(context.Context, *vfs.Filesystem) (linux.Statfs, error) {
	return vfs.GenericStatFS(f.node.magic), nil
}

func init() {
	state.RegisterStruct((*treeNode)(nil))
	state.RegisterStruct((*treeDir)(nil))
	state.RegisterStruct((*treeFile)(nil))
}

func (*treeNode) StateTypeName() string { return "pkg/sentry/fsimpl/kernfs.treeNode" }

func (*treeNode) StateFields() []string {
	return []string{"tree", "path", "fs", "magic"}
}

func (n *treeNode) StateSave(sink state.Sink) {
	sink.Save(0, &n.tree)
	sink.Save(1, &n.path)
	sink.Save(2, &n.fs)
	sink.Save(3, &n.magic)
}

func (n *treeNode) StateLoad(_ gocontext.Context, source state.Source) {
	source.Load(0, &n.tree)
	source.Load(1, &n.path)
	source.Load(2, &n.fs)
	source.Load(3, &n.magic)
}

func (*treeDir) StateTypeName() string { return "pkg/sentry/fsimpl/kernfs.treeDir" }

func (*treeDir) StateFields() []string {
	return []string{"StaticDirectory", "node", "creds"}
}

func (d *treeDir) StateSave(sink state.Sink) {
	sink.Save(0, &d.StaticDirectory)
	sink.Save(1, &d.node)
	sink.Save(2, &d.creds)
}

func (d *treeDir) StateLoad(_ gocontext.Context, source state.Source) {
	source.Load(0, &d.StaticDirectory)
	source.Load(1, &d.node)
	source.Load(2, &d.creds)
}

func (*treeFile) StateTypeName() string { return "pkg/sentry/fsimpl/kernfs.treeFile" }

func (*treeFile) StateFields() []string {
	return []string{"DynamicBytesFile", "node"}
}

func (f *treeFile) StateSave(sink state.Sink) {
	sink.Save(0, &f.DynamicBytesFile)
	sink.Save(1, &f.node)
}

func (f *treeFile) StateLoad(_ gocontext.Context, source state.Source) {
	source.Load(0, &f.DynamicBytesFile)
	source.Load(1, &f.node)
}
