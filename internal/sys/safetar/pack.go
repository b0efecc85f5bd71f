package safetar

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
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
	return packWith(&packer{wanted: wanted}, w, dir)
}

// PackContext is PackSome for a build's context. As Docker's client does, it keeps set-id bits and extended attributes.
func PackContext(w io.Writer, dir string, wanted Filter) error {
	return packWith(&packer{wanted: wanted, isContext: true}, w, dir)
}

func packWith(p *packer, w io.Writer, dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	p.out = tar.NewWriter(w)
	p.root = root
	p.firstNames = make(map[inode]string)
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
	isContext  bool
	// unwantedParents are the directories above the current name that are packed only if something in them is.
	unwantedParents []*tar.Header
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
	if !itself && !below {
		return nil
	}
	info, err := p.root.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // It has been removed since its directory was read.
	}
	if err != nil {
		return err
	}
	if !itself && !info.IsDir() {
		return nil
	}
	header := p.headerOf(name, info)
	if !itself {
		return p.packBelowUnwanted(name, header)
	}
	if err := p.packUnwantedParents(); err != nil {
		return err
	}
	switch info.Mode().Type() {
	case fs.ModeDir:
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

func (p *packer) headerOf(name string, info fs.FileInfo) *tar.Header {
	// Any other format rounds the time to a second, and so may move it into the future.
	header := &tar.Header{Name: name, Mode: tarMode(info.Mode()), ModTime: info.ModTime(), Format: tar.FormatPAX}
	if info.IsDir() {
		header.Typeflag = tar.TypeDir
		header.Name += "/"
	}
	if p.isContext {
		header.Mode = contextMode(info.Mode())
		header.PAXRecords = attributeRecords(filepath.Join(p.root.Name(), name))
	}
	return header
}

// contextMode makes everything from Windows executable, since no file there says whether it is.
func contextMode(mode fs.FileMode) int64 {
	if runtime.GOOS == "windows" {
		return int64(mode.Perm()|0o111) & 0o755
	}
	bits := tarMode(mode)
	if mode&fs.ModeSetuid != 0 {
		bits |= 0o4000
	}
	if mode&fs.ModeSetgid != 0 {
		bits |= 0o2000
	}
	return bits
}

// packBelowUnwanted passes over a directory that it may not read, such as the data of a database that another user runs.
func (p *packer) packBelowUnwanted(name string, header *tar.Header) error {
	dir, err := p.open(name, fs.ModeDir)
	if errors.Is(err, fs.ErrPermission) {
		return nil
	}
	if err != nil {
		return err
	}
	_ = dir.Close() // Nothing has been read.
	p.unwantedParents = append(p.unwantedParents, header)
	err = p.packChildren(name)
	p.unwantedParents = slices.DeleteFunc(p.unwantedParents, func(parent *tar.Header) bool { return parent == header })
	return err
}

func (p *packer) packUnwantedParents() error {
	for _, header := range p.unwantedParents {
		if err := p.out.WriteHeader(header); err != nil {
			return err
		}
	}
	p.unwantedParents = nil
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
