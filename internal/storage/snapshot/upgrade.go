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

// chunkSize is the unit in which format 1 says which layer has an address.
const chunkSize = 1 << 30

// leastKeptInChunk is the data for which a chunk stays where it is. Each save of format 1 began
// a new one, so a long life left thousands with a page each. Those are copied together.
const leastKeptInChunk = 1 << 20

// OldDisk is a gVisor sandbox's disk in format 1.
type OldDisk struct {
	Files Listing
	// LayerOf gives each chunk's index in Layers.
	LayerOf map[uint64]int
	Layers  []io.ReaderAt
	// MostBytes is the disk's size.
	MostBytes uint64
}

// Upgrade writes a disk's metadata in format 2 to an empty file, which is to be its last layer.
func Upgrade(ctx context.Context, old OldDisk, added ReadWriterAt) (diskmeta.Manifest, error) {
	u := upgrade{OldDisk: old, ctx: ctx, added: added, chunks: make(map[uint64]*chunkUse), byPath: make(map[pathHash]inodeRef), counts: make(map[uint64]counts)}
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
	chunks                   map[uint64]*chunkUse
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

// mostUpgraded is what a sandbox of format 1 could hold with 32 GiB of memory.
const mostUpgraded = 8 << 20

type chunkUse struct {
	diskmeta.Range
	bytes uint64
}

func (c *chunkUse) stays() bool { return c.bytes >= leastKeptInChunk }

// invalid is a fault of the old manifest's, and not of the host's.
type invalid struct{ error }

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
		if cause, ok := errors.AsType[invalid](failure); ok {
			failure = DamagedAt(e.Path, cause)
		}
	})
	if err != nil {
		return err
	}
	return failure
}

// byChunk cuts an extent at the ends of chunks.
func byChunk(x Extent) (pieces []Extent) {
	for x.Length > 0 {
		length := min(x.Length, chunkSize-x.Source%chunkSize)
		pieces = append(pieces, Extent{Offset: x.Offset, Length: length, Source: x.Source})
		x = Extent{Offset: x.Offset + length, Length: x.Length - length, Source: x.Source + length}
	}
	return pieces
}

func (u *upgrade) measure(e Entry) error {
	u.entries++
	if u.entries > mostUpgraded {
		return invalid{fmt.Errorf("there are more than %d files", mostUpgraded)}
	}
	u.metadataBytes += 4 * diskmeta.PageSize
	for name, value := range e.PAXRecords {
		u.metadataBytes += 4 * uint64(len(name)+len(value))
	}
	for _, x := range e.Extents {
		u.dataBytes += x.Length
		if u.dataBytes > u.MostBytes {
			return invalid{errors.New("the disk is too small")}
		}
		for _, piece := range byChunk(x) {
			index := piece.Source / chunkSize
			if _, ok := u.LayerOf[index]; !ok {
				return invalid{errors.New("it has data in no layer")}
			}
			if u.chunks[index] == nil {
				u.chunks[index] = &chunkUse{Range: diskmeta.Range{Start: piece.Source}}
			}
			use := u.chunks[index]
			use.Start = min(use.Start, piece.Source)
			use.End = max(use.End, piece.Source+piece.Length)
			use.bytes += piece.Length
			u.metadataBytes += 128
		}
	}
	return nil
}

// placeLayer gives the chunks that stay their spans, and finds the first gap between those that has room for the added layer.
func (u *upgrade) placeLayer() (manifest diskmeta.Manifest, place int, err error) {
	needed := u.metadataBytes + 1<<20
	for _, index := range slices.Sorted(maps.Keys(u.chunks)) {
		use, layer := u.chunks[index], u.LayerOf[index]
		last := len(manifest.Spans) - 1
		switch {
		case !use.stays():
			needed += use.bytes
		case last >= 0 && manifest.Spans[last].Layer == layer && manifest.Spans[last].End == use.Start:
			manifest.Spans[last].End = use.End
		default:
			manifest.Spans = append(manifest.Spans, diskmeta.Span{Range: use.Range, Layer: layer})
		}
	}
	start := uint64(diskmeta.PageSize)
	for place < len(manifest.Spans) && manifest.Spans[place].Start < start+needed+diskmeta.PageSize {
		start = manifest.Spans[place].End + diskmeta.PageSize
		place++
	}
	u.free = diskmeta.Range{Start: start, End: start + needed}
	if u.free.End > diskmeta.AddressSpace-chunkSize {
		return manifest, 0, DamagedDisk(errors.New("its data leaves no addresses free"))
	}
	return manifest, place, nil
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
		if address, err = u.allocate(diskmeta.PageSize); err != nil {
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
		root.Mode, root.Links = unix.S_IFDIR|root.Mode&0o7777, 2
		return u.put(u.byPath[hashOf("/")].ino, &root)
	}
	parent := u.byPath[hashOf(path.Dir(e.Path))]
	if parent.fileType != unix.S_IFDIR {
		return invalid{errors.New("its directory does not exist")}
	}
	if _, twice := u.byPath[hashOf(e.Path)]; twice || !diskmeta.IsName(path.Base(e.Path)) {
		return invalid{errors.New("its name is repeated or impossible")}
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
		for _, piece := range byChunk(x) {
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
		return linked, invalid{fmt.Errorf("the file that it links to, %.200q, does not exist", target)}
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

// keepData returns where a piece of one chunk lies from now on.
func (u *upgrade) keepData(piece Extent) (Extent, error) {
	index := piece.Source / chunkSize
	if u.chunks[index].stays() {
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
