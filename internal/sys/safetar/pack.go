package safetar

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"

	"ramet/internal/sys/errdefs"
)

// Pack writes what is under dir, with names relative to it. Symbolic and hard links are stored as
// links. Sockets and devices are left out, as are owners and the set-id bits of files.
func Pack(w io.Writer, dir string) error {
	return PackSome(w, dir, func(string) (bool, bool) { return true, true })
}

// Filter says whether to pack a name, and whether to look below it.
type Filter func(name string) (itself, below bool)

// PackSome is Pack with a filter.
func PackSome(w io.Writer, dir string, wanted Filter) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	p := packer{out: tar.NewWriter(w), root: root, wanted: wanted, firstNames: map[inode]string{}}
	if err := p.packChildren("."); err != nil {
		// The reader of a download learns nothing else of the cause. In the middle of a file this cannot be written.
		_ = p.out.WriteHeader(&tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{"comment": failureComment + err.Error()}})
		_ = p.out.Flush()
		return err
	}
	return p.out.Close()
}

type inode struct{ device, number uint64 }

type packer struct {
	out    *tar.Writer
	root   *os.Root
	wanted Filter
	// firstNames has the files with several names that are in the tar already.
	firstNames map[inode]string
}

// open refuses a file that is no longer of some type. A named pipe may have taken its name, and must not keep the caller waiting.
func (p *packer) open(name string, kind fs.FileMode) (*os.File, error) {
	file, err := p.root.OpenFile(name, os.O_RDONLY|withoutWaiting, 0)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err == nil && info.Mode().Type() != kind {
		err = errdefs.New(errdefs.Conflict, "%s was replaced while it was being read", name)
	}
	if err != nil {
		_ = file.Close() // Nothing has been read.
		return nil, err
	}
	return file, nil
}

// packChildren does not use fs.WalkDir, which refuses names that are not UTF-8.
func (p *packer) packChildren(name string) error {
	dir, err := p.open(name, fs.ModeDir)
	if err != nil {
		return err
	}
	names, err := dir.Readdirnames(-1)
	if err := errors.Join(err, dir.Close()); err != nil {
		return err
	}
	slices.Sort(names)
	for _, child := range names {
		if err := p.pack(path.Join(name, child)); err != nil {
			return err
		}
	}
	return nil
}

func (p *packer) pack(name string) error {
	itself, below := p.wanted(name)
	info, err := p.root.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // It has been removed since its directory was read.
	}
	if err != nil {
		return err
	}
	if !itself {
		if below && info.IsDir() {
			return p.packChildren(name)
		}
		return nil
	}
	// Any other format rounds the time to a second, and so may move it into the future.
	header := &tar.Header{Name: name, Mode: tarMode(info.Mode()), ModTime: info.ModTime(), Format: tar.FormatPAX}
	switch info.Mode().Type() {
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
		header.Name = name + "/"
		if err := p.out.WriteHeader(header); err != nil {
			return err
		}
		return p.packChildren(name)
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		header.Linkname, err = p.root.Readlink(name)
		if err != nil {
			return err
		}
		return p.out.WriteHeader(header)
	case fs.ModeNamedPipe:
		header.Typeflag = tar.TypeFifo
		return p.out.WriteHeader(header)
	case 0:
		return p.packFile(header, info)
	}
	return nil
}

func (p *packer) packFile(header *tar.Header, info fs.FileInfo) error {
	if id, linked := linkedInode(info); linked {
		if first, seen := p.firstNames[id]; seen {
			header.Typeflag = tar.TypeLink
			header.Linkname = first
			return p.out.WriteHeader(header)
		}
		p.firstNames[id] = header.Name
	}
	file, err := p.open(header.Name, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	header.Typeflag = tar.TypeReg
	header.Size = info.Size()
	if err := p.out.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.CopyN(p.out, file, header.Size)
	if errors.Is(err, io.EOF) {
		return errdefs.New(errdefs.Conflict, "%s shrank while it was being read", header.Name)
	}
	return err
}
