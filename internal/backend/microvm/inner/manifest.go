package inner

import (
	"archive/tar"
	"bufio"
	"cmp"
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
	// Not read-only, since the journal has to be replayed. That goes to the helper's own layer.
	if err := cmp.Or(err, mountDisk(control.OwnDisk, diskDir, "ext4", noPrograms|unix.MS_NOATIME, "")); err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(port, 32<<10)
	l := &lister{out: tar.NewWriter(buffered), linked: make(map[uint64]string)}
	if err := cmp.Or(unix.Chdir(diskDir), l.add(path.Base(upperDir), ".")); err != nil {
		return err
	}
	return cmp.Or(l.out.Close(), buffered.Flush())
}

type lister struct {
	out *tar.Writer
	// linked has the first name of each file that has several.
	linked map[uint64]string
}

var tarTypes = map[uint32]byte{
	unix.S_IFREG: tar.TypeReg, unix.S_IFDIR: tar.TypeDir, unix.S_IFLNK: tar.TypeSymlink, unix.S_IFIFO: tar.TypeFifo, unix.S_IFCHR: tar.TypeChar, unix.S_IFBLK: tar.TypeBlock,
}

// add lists a name in the working directory. Walking with that reaches paths of any length.
func (l *lister) add(name, as string) (err error) {
	var stat unix.Stat_t
	if err := unix.Lstat(name, &stat); err != nil {
		return &os.PathError{Op: "list", Path: as, Err: err}
	}
	header := &tar.Header{
		Name: as, Typeflag: tarTypes[stat.Mode&unix.S_IFMT], Mode: int64(stat.Mode & 0o7777), Uid: int(stat.Uid), Gid: int(stat.Gid),
		ModTime: time.Unix(stat.Mtim.Unix()), Format: tar.FormatPAX,
	}
	var content []byte
	switch first, seen := l.linked[stat.Ino]; {
	case header.Typeflag == 0:
		header.Typeflag = tar.TypeChar // A socket means nothing without its server, but hides the image's name.
	case seen:
		header.Typeflag, header.Linkname = tar.TypeLink, first
	case header.Typeflag == tar.TypeReg:
		content, err = extentsOf(name, stat.Size)
	case header.Typeflag == tar.TypeSymlink:
		header.Linkname, err = os.Readlink(name)
	case header.Typeflag == tar.TypeChar || header.Typeflag == tar.TypeBlock:
		header.Devmajor, header.Devminor = int64(unix.Major(stat.Rdev)), int64(unix.Minor(stat.Rdev))
	}
	if stat.Nlink > 1 && header.Typeflag != tar.TypeDir && header.Typeflag != tar.TypeLink {
		l.linked[stat.Ino] = as
	}
	header.Size, header.PAXRecords = int64(len(content)), attributesOf(name)
	if err := cmp.Or(err, l.out.WriteHeader(header)); err != nil {
		return err
	} else if _, err := l.out.Write(content); err != nil || header.Typeflag != tar.TypeDir {
		return err
	}
	return l.addChildren(name, as)
}

func (l *lister) addChildren(name, as string) error {
	dir, err := os.Open(name)
	if err != nil {
		return err
	}
	children, err := dir.Readdirnames(-1)
	err = errors.Join(err, dir.Chdir(), dir.Close())
	slices.Sort(children)
	for i := 0; err == nil && i < len(children); i++ {
		err = l.add(children[i], as+"/"+children[i])
	}
	return cmp.Or(err, unix.Chdir(".."))
}

var attributeBuffer [2][64 << 10]byte

func attributesOf(name string) map[string]string {
	records := make(map[string]string)
	size, _ := unix.Llistxattr(name, attributeBuffer[0][:])
	for key := range strings.SplitSeq(string(attributeBuffer[0][:max(size, 0)]), "\x00") {
		if key == "" || strings.Contains(key, "=") || (strings.HasPrefix(key, "trusted.overlay.") && key != "trusted.overlay.opaque") {
			continue
		} else if n, err := unix.Lgetxattr(name, key, attributeBuffer[1][:]); err == nil {
			records["SCHILY.xattr."+key] = string(attributeBuffer[1][:n])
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

func extentsOf(name string, size int64) ([]byte, error) {
	const request, last, unwritten, notPlain = 0xc020660b, 0x1, 0x800, 0x2 | 0x8 | 0x100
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
		if err := ioctl(file, request, unsafe.Pointer(&found)); err != nil || found.mapped == 0 {
			return content, err
		}
		for _, x := range found.extents[:found.mapped] {
			if start = x.logical + x.length; x.flags&notPlain != 0 {
				return nil, &os.PathError{Op: "find the data of", Path: name, Err: errors.ErrUnsupported}
			} else if x.flags&unwritten == 0 {
				content, _ = binary.Append(content, binary.LittleEndian, []uint64{x.logical, x.length, x.physical})
			}
			if x.flags&last != 0 {
				return content, nil
			}
		}
	}
	return content, nil
}
