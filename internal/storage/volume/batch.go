package volume

import (
	"io"
	"sync"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/volume/calls"
)

// batch carries out one ListMany or ReadMany. A guest asks for much that it never uses, so no time of access changes.
type batch struct {
	folder *folder
	root   int
	// reply never grows beyond calls.MaxData.
	reply []byte
	// scratch has room for calls.MaxData.
	scratch []byte
}

func (c *session) serveBatch(f *folder, request *calls.Request, reply *calls.Reply) error {
	if f.Host {
		return unix.EOPNOTSUPP // It may have devices, which must be looked at before they are opened.
	}
	all, err := parseBatch(request.Data)
	if err != nil {
		return err
	}
	root, err := f.openRoot()
	if err != nil {
		return err
	}
	defer unix.Close(root)
	scratch := batchBuffers.Get().(*[calls.MaxData]byte)
	defer batchBuffers.Put(scratch)
	b := batch{folder: f, root: root, reply: c.buffer[:0], scratch: scratch[:]}
	add := b.addContent
	if request.Op == calls.ListMany {
		add = b.addListing
	}
	for _, wanted := range all {
		if hasRoom := add(wanted); !hasRoom {
			break
		}
	}
	c.buffer = b.reply
	reply.Data = b.reply
	return nil
}

var batchBuffers = sync.Pool{New: func() any { return new([calls.MaxData]byte) }}

func parseBatch(data []byte) ([]calls.Wanted, error) {
	all, err := calls.ParseWanted(data)
	if err != nil {
		return nil, unix.EINVAL
	}
	for _, wanted := range all {
		if !isClean(wanted.Path) || wanted.Number < 0 {
			return nil, unix.EINVAL
		}
	}
	return all, nil
}

func (b *batch) room() int { return calls.MaxData - len(b.reply) }

func (b *batch) open(name string, flags int) (fd int, err error) {
	fd, err = openBeneath(b.root, name, flags|unix.O_NOATIME)
	if err == unix.EPERM { // Only a file's owner and root may use that flag.
		return openBeneath(b.root, name, flags)
	}
	return fd, err
}

func (b *batch) addContent(wanted calls.Wanted) (hasRoom bool) {
	if wanted.Number > int64(b.room()-calls.ContentSize) {
		return false
	}
	b.reply = calls.AppendContent(b.reply, b.read(wanted))
	return true
}

// read returns nothing after an error, which the guest learns of when it reads the file by itself.
func (b *batch) read(wanted calls.Wanted) []byte {
	if b.mayBePipe(wanted.Path) {
		return nil
	}
	fd, err := b.open(wanted.Path, unix.O_RDONLY|unix.O_NONBLOCK) // A pipe may have taken the name since.
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	length, err := unix.Pread(fd, b.scratch[:wanted.Number], 0)
	if err != nil {
		return nil
	}
	return b.scratch[:length]
}

// mayBePipe looks at a file only on a volume that has named pipes, since that costs as much as reading it.
func (b *batch) mayBePipe(name string) bool {
	if b.folder.hasNoPipes.Load() {
		return false
	}
	a, err := b.folder.stat(name)
	return err != nil || kindOf(a) == unix.S_IFIFO
}

func (b *batch) addListing(wanted calls.Wanted) (hasRoom bool) {
	if b.room() < calls.ListingSize {
		return false
	}
	listing, err := b.list(wanted)
	if err != nil {
		listing = calls.Listing{} // The guest learns of the error when it lists the directory by itself.
	}
	b.reply = listing.Append(b.reply)
	return err != nil || listing.IsComplete
}

// list takes as many entries as the reply has room for.
func (b *batch) list(wanted calls.Wanted) (listing calls.Listing, err error) {
	dir, err := b.open(wanted.Path, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return listing, err
	}
	defer unix.Close(dir)
	listing.Directory, err = b.folder.attributesAt(dir, "")
	if err != nil {
		return listing, err
	}
	if wanted.Number > 0 {
		if _, err := unix.Seek(dir, wanted.Number, io.SeekStart); err != nil {
			return listing, err
		}
	}
	room := b.room() - calls.ListingSize
	for {
		length, err := unix.Getdents(dir, b.scratch[:direntBytes])
		if err != nil {
			return listing, err
		}
		if length == 0 {
			listing.IsComplete = true
			return listing, nil
		}
		for entry := range calls.Dirents(b.scratch[:length]) {
			room -= calls.EntrySize + len(entry.Name)
			if room < 0 {
				return listing, nil
			}
			if entry.Name != "." && entry.Name != ".." { // The root's parent is not the guest's to see.
				entry.Attributes, _ = b.folder.attributesAt(dir, entry.Name) // It may have gone.
			}
			listing.Entries = append(listing.Entries, entry)
		}
	}
}

const direntBytes = 32 << 10
