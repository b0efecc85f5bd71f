package snapshot

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/diskmeta"
)

// OldDisk is a gVisor sandbox's disk in format 1.
type OldDisk struct {
	Files Listing
	// LayerOf gives each segment's index in Layers.
	LayerOf map[uint64]int
	Layers  []io.ReaderAt
	// MostBytes is the disk's size.
	MostBytes uint64
}

// Upgrade writes a disk's metadata in format 2 to an empty file, which is to be its last layer.
func Upgrade(ctx context.Context, old OldDisk, added ReadWriterAt) (diskmeta.Manifest, error) {
	u := upgrade{
		OldDisk:  old,
		ctx:      ctx,
		added:    added,
		segments: make(map[uint64]*segmentUse),
		byPath:   make(map[pathHash]inodeRef),
		counts:   make(map[uint64]counts),
	}
	if err := u.each(u.measure); err != nil {
		return diskmeta.Manifest{}, err
	}
	manifest, place, err := u.placeLayer()
	if err != nil {
		return diskmeta.Manifest{}, err
	}
	start := u.free.Start
	u.store = diskmeta.Open(&u, manifest.Root)
	if err := u.addRoot(); err != nil {
		return diskmeta.Manifest{}, err
	}
	if err := u.each(u.add); err != nil {
		return diskmeta.Manifest{}, err
	}
	if err := u.putCounts(); err != nil {
		return diskmeta.Manifest{}, err
	}
	manifest.Root, err = u.store.Commit(&u)
	manifest.Spans = slices.Insert(manifest.Spans, place, diskmeta.Span{Range: diskmeta.Range{Start: start, End: u.free.Start}, Layer: len(old.Layers)})
	return manifest, err
}

// ReadWriterAt is a file.
type ReadWriterAt interface {
	io.ReaderAt
	io.WriterAt
}

type upgrade struct {
	OldDisk
	ctx   context.Context
	added ReadWriterAt
	// These four are measured first. metadataBytes is more than the new nodes take.
	segments                 map[uint64]*segmentUse
	dataBytes, metadataBytes uint64
	entries                  int

	store *diskmeta.Store
	// changes is about how many bytes it has not committed.
	changes int
	// free are the addresses that are left for the added layer.
	free    diskmeta.Range
	lastIno uint64
	byPath  map[pathHash]inodeRef
	// counts are added to the records last, so that each is rewritten only once.
	counts map[uint64]counts
}

// pathHash keeps the memory that a file takes small, however long its path.
type pathHash [16]byte

func hashOf(name string) pathHash {
	sum := sha256.Sum256([]byte(name))
	return pathHash(sum[:])
}

// inodeRef is zero for a whiteout.
type inodeRef struct {
	ino      uint64
	fileType uint32
}

type counts struct{ links, entries uint32 }

// invalid is a fault of the old manifest's, and not of the host's.
type manifestError struct{ error }

func (u *upgrade) each(use func(Entry) error) error {
	var failure error
	err := u.Files(func(e Entry) {
		if failure == nil {
			failure = u.ctx.Err()
		}
		if failure != nil {
			return
		}
		failure = use(e)
		if cause, ok := errors.AsType[manifestError](failure); ok {
			failure = DamagedAt(e.Path, cause)
		}
	})
	if err != nil {
		return err
	}
	return failure
}

func (u *upgrade) allocate(length uint64) (address uint64, err error) {
	if u.free.Start+length > u.free.End {
		return 0, errors.New("the metadata takes more room than was planned")
	}
	address = u.free.Start
	u.free.Start += length
	return address, nil
}

// ReadPage implements btree.Reader.
func (u *upgrade) ReadPage(address uint64, page []byte) error {
	_, err := u.added.ReadAt(page, int64(address))
	return err
}

// WritePage implements btree.Writer.
func (u *upgrade) WritePage(address uint64, page []byte) (_ uint64, err error) {
	if address == 0 {
		address, err = u.allocate(diskmeta.PageSize)
		if err != nil {
			return 0, err
		}
	}
	_, err = u.added.WriteAt(page, int64(address))
	return address, err
}

// FreePage implements btree.Writer. Nothing is deleted.
func (*upgrade) FreePage(uint64) {}

func (u *upgrade) addRoot() (err error) {
	u.lastIno, err = u.store.Format(0)
	u.byPath[hashOf("/")] = inodeRef{u.lastIno, unix.S_IFDIR}
	return err
}

func (u *upgrade) add(e Entry) error {
	if e.Path == "/" {
		root := inodeOf(e)
		root.Mode = unix.S_IFDIR | root.Mode&0o7777
		root.Links = 2
		return u.put(u.byPath[hashOf("/")].ino, &root)
	}
	parent := u.byPath[hashOf(path.Dir(e.Path))]
	if parent.fileType != unix.S_IFDIR {
		return manifestError{errors.New("its directory does not exist")}
	}
	if _, twice := u.byPath[hashOf(e.Path)]; twice || !diskmeta.IsName(path.Base(e.Path)) {
		return manifestError{errors.New("its name is repeated or impossible")}
	}
	added, err := u.addInode(e)
	if err != nil {
		return err
	}
	u.byPath[hashOf(e.Path)] = added
	inParent := u.counts[parent.ino]
	inParent.entries++
	if added.fileType == unix.S_IFDIR {
		inParent.links++
	}
	u.counts[parent.ino] = inParent
	if err := u.store.Link(parent.ino, diskmeta.Entry{Name: path.Base(e.Path), Ino: added.ino, Type: added.fileType}); err != nil {
		return err
	}
	return u.noteChange(len(e.Path))
}

func (u *upgrade) addInode(e Entry) (inodeRef, error) {
	if e.Deleted() {
		return inodeRef{}, nil
	}
	if e.Typeflag == tar.TypeLink {
		return u.addLink(path.Join("/", e.Linkname))
	}
	inode := inodeOf(e)
	for _, x := range e.Extents {
		for _, piece := range bySegment(x) {
			piece, err := u.keepData(piece)
			if err != nil {
				return inodeRef{}, err
			}
			inode.Extents = append(inode.Extents, piece)
		}
	}
	u.lastIno++
	return inodeRef{u.lastIno, inode.Type()}, u.put(u.lastIno, &inode)
}

func (u *upgrade) addLink(target string) (inodeRef, error) {
	linked := u.byPath[hashOf(target)]
	if linked.ino == 0 || linked.fileType == unix.S_IFDIR {
		return linked, manifestError{fmt.Errorf("the file that it links to, %.200q, does not exist", target)}
	}
	more := u.counts[linked.ino]
	more.links++
	u.counts[linked.ino] = more
	return linked, nil
}

func (u *upgrade) putCounts() error {
	for _, ino := range slices.Sorted(maps.Keys(u.counts)) {
		inode, err := u.store.Inode(ino)
		if err != nil {
			return DamagedDisk(err)
		}
		inode.Links += u.counts[ino].links
		inode.Size += uint64(u.counts[ino].entries)
		if err := u.put(ino, &inode); err != nil {
			return err
		}
	}
	return nil
}

func (u *upgrade) put(ino uint64, inode *diskmeta.Inode) error {
	if err := u.store.PutInode(ino, inode); err != nil {
		return err
	}
	size := len(inode.Target) + 16*len(inode.Extents)
	for name, value := range inode.Xattrs {
		size += len(name) + len(value)
	}
	return u.noteChange(size)
}

// noteChange commits from time to time, since changed nodes stay in memory until then.
func (u *upgrade) noteChange(bytes int) error {
	u.changes += bytes + 512
	if u.changes < 8<<20 {
		return nil
	}
	u.changes = 0
	_, err := u.store.Commit(u)
	return err
}

// keepData returns where a piece of one segment lies from now on.
func (u *upgrade) keepData(piece Extent) (Extent, error) {
	index := piece.Source / segmentSize
	if u.segments[index].stays() {
		return piece, nil
	}
	data := make([]byte, piece.Length)
	_, err := u.Layers[u.LayerOf[index]].ReadAt(data, int64(piece.Source))
	if err != nil && !errors.Is(err, io.EOF) {
		return piece, err
	}
	piece.Source, err = u.allocate(piece.Length)
	if err != nil {
		return piece, err
	}
	_, err = u.added.WriteAt(data, int64(piece.Source))
	return piece, err
}

// inodeOf leaves out the data. Format 1 kept only one of the times.
func inodeOf(e Entry) diskmeta.Inode {
	modified := e.ModTime.UnixNano()
	inode := diskmeta.Inode{
		Mode: e.FileMode(), UID: uint32(e.Uid), GID: uint32(e.Gid), Links: 1, Xattrs: e.ExtendedAttributes(),
		Modified: modified, Changed: modified, Accessed: modified, Born: modified,
	}
	switch e.Typeflag {
	case tar.TypeDir:
		inode.Links = 2
	case tar.TypeReg:
		inode.Size = uint64(e.Size)
	case tar.TypeSymlink:
		inode.Target = e.Linkname
	case tar.TypeChar, tar.TypeBlock:
		inode.Major, inode.Minor = uint32(e.Devmajor), uint32(e.Devminor)
	}
	return inode
}
