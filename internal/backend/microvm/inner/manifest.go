package inner

import (
	"archive/tar"
	"bufio"
	"encoding/binary"
	"errors"
	"os"
	"path"
	"slices"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"ramet/internal/backend/microvm/control"
)

// list writes a disk's manifest, as package snapshot describes it. An extent's source is its place on the disk.
// This runs in a helper, whose kernel has never run the disk's owner.
func list() error {
	port, err := openPort(control.ChannelPort, 0)
	if err != nil {
		return err
	}
	// The mount is not read-only, since the journal has to be replayed. That goes to the helper's own layer.
	if err := mountDisk(control.OwnDisk, diskDir, "ext4", noPrograms|unix.MS_NOATIME, ""); err != nil {
		return err
	}
	if err := unix.Chdir(diskDir); err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(port, 32<<10)
	l := &lister{out: tar.NewWriter(buffered), linked: make(map[uint64]string)}
	if err := l.add(path.Base(upperDir), "."); err != nil {
		return err
	}
	if err := l.out.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

type lister struct {
	out *tar.Writer
	// linked has the first name of each file that has several.
	linked map[uint64]string
}

var tarTypes = map[uint32]byte{
	unix.S_IFREG: tar.TypeReg,
	unix.S_IFDIR: tar.TypeDir,
	unix.S_IFLNK: tar.TypeSymlink,
	unix.S_IFIFO: tar.TypeFifo,
	unix.S_IFCHR: tar.TypeChar,
	unix.S_IFBLK: tar.TypeBlock,
}

// add lists a name in the working directory. Walking with that reaches paths of any length.
func (l *lister) add(name, as string) error {
	header, content, err := l.describe(name, as)
	if err != nil {
		return err
	}
	if err := l.out.WriteHeader(header); err != nil {
		return err
	}
	if _, err := l.out.Write(content); err != nil {
		return err
	}
	if header.Typeflag == tar.TypeDir {
		return l.addChildren(name, as)
	}
	return nil
}

// describe returns a name's entry in the manifest.
func (l *lister) describe(name, as string) (header *tar.Header, content []byte, err error) {
	var stat unix.Stat_t
	if err := unix.Lstat(name, &stat); err != nil {
		return nil, nil, &os.PathError{Op: "list", Path: as, Err: err}
	}
	header = &tar.Header{
		Name:       as,
		Typeflag:   tarTypes[stat.Mode&unix.S_IFMT],
		Mode:       int64(stat.Mode & 0o7777),
		Uid:        int(stat.Uid),
		Gid:        int(stat.Gid),
		ModTime:    time.Unix(stat.Mtim.Unix()),
		PAXRecords: attributesOf(name),
		Format:     tar.FormatPAX,
	}
	first, seen := l.linked[stat.Ino]
	switch {
	case header.Typeflag == 0:
		header.Typeflag = tar.TypeChar // A socket means nothing without its server, but hides the image's name.
	case seen:
		header.Typeflag = tar.TypeLink
		header.Linkname = first
	case header.Typeflag == tar.TypeReg:
		content, err = extentsOf(name, stat.Size)
	case header.Typeflag == tar.TypeSymlink:
		header.Linkname, err = os.Readlink(name)
	case header.Typeflag == tar.TypeChar || header.Typeflag == tar.TypeBlock:
		header.Devmajor = int64(unix.Major(stat.Rdev))
		header.Devminor = int64(unix.Minor(stat.Rdev))
	}
	if stat.Nlink > 1 && header.Typeflag != tar.TypeDir && header.Typeflag != tar.TypeLink {
		l.linked[stat.Ino] = as
	}
	header.Size = int64(len(content))
	return header, content, err
}

func (l *lister) addChildren(name, as string) error {
	children, err := enterDirectory(name)
	if err != nil {
		return err
	}
	slices.Sort(children)
	for _, child := range children {
		if err := l.add(child, as+"/"+child); err != nil {
			return err
		}
	}
	return unix.Chdir("..")
}

// enterDirectory makes a directory the working one, and returns its names.
func enterDirectory(name string) ([]string, error) {
	dir, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	if err != nil {
		return nil, err
	}
	return names, dir.Chdir()
}

var attributeNames, attributeValue [64 << 10]byte

// attributesOf returns a file's extended attributes as PAX records. Of those of overlayfs it keeps only the mark of an opaque directory.
func attributesOf(name string) map[string]string {
	records := make(map[string]string)
	size, _ := unix.Llistxattr(name, attributeNames[:])
	for key := range strings.SplitSeq(string(attributeNames[:max(size, 0)]), "\x00") {
		ofOverlay := strings.HasPrefix(key, "trusted.overlay.") && key != "trusted.overlay.opaque"
		if key == "" || strings.Contains(key, "=") || ofOverlay {
			continue
		}
		if n, err := unix.Lgetxattr(name, key, attributeValue[:]); err == nil {
			records["SCHILY.xattr."+key] = string(attributeValue[:n])
		}
	}
	return records
}

// fiemap is the argument of FS_IOC_FIEMAP.
type fiemap struct {
	start, length           uint64
	flags, mapped, count, _ uint32
	extents                 [64]struct {
		logical, physical, length uint64
		_                         [2]uint64
		flags                     uint32
		_                         [3]uint32
	}
}

// extentsOf returns a regular file's content in the manifest: its size, and where its data lies.
func extentsOf(name string, size int64) ([]byte, error) {
	const (
		fiemapRequest = 0xc020660b
		// These are an extent's flags. An extent is not plain if its place is unknown, or it is encoded or unaligned.
		last      = 0x1
		unwritten = 0x800
		notPlain  = 0x2 | 0x8 | 0x100
	)
	content := binary.LittleEndian.AppendUint64(nil, uint64(size))
	if size == 0 {
		return content, nil
	}
	fd, err := unix.Open(name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: name, Err: err}
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	for start := uint64(0); start < uint64(size); {
		found := fiemap{start: start, length: uint64(size) - start}
		found.count = uint32(len(found.extents))
		if err := ioctl(file, fiemapRequest, unsafe.Pointer(&found)); err != nil {
			return nil, err
		}
		if found.mapped == 0 {
			break
		}
		for _, x := range found.extents[:found.mapped] {
			if x.flags&notPlain != 0 {
				return nil, &os.PathError{Op: "find the data of", Path: name, Err: errors.ErrUnsupported}
			}
			if x.flags&unwritten == 0 {
				content, _ = binary.Append(content, binary.LittleEndian, []uint64{x.logical, x.length, x.physical})
			}
			if x.flags&last != 0 {
				return content, nil
			}
			start = x.logical + x.length
		}
	}
	return content, nil
}
