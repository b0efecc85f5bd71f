package layer

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/bzip2"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"ramet/internal/sys/errdefs"
)

// Unpacked is the result of unpacking a layer.
type Unpacked struct {
	// Digest is the SHA-256 of the tar, in hex.
	Digest string `json:"digest"`
	Bytes  int64  `json:"bytes"`
}

var errTooManyFiles = errdefs.New(errdefs.TooLarge, "an image may have up to %d files in all its layers, with %d MiB of names", MaxEntries, maxAllNameBytes>>20)

type unpacker struct {
	data      *os.File
	index     indexWriter
	buffer    []byte
	end       int64
	maxBytes  int64
	nameBytes int
	// checked is how far the data had come when the disk's room was last looked at.
	checked int64
}

// unpack reads a tar, which may be compressed.
func unpack(source io.Reader, data *os.File, index io.Writer, maxBytes int64) (Unpacked, error) {
	plain, err := decompress(bufio.NewReaderSize(source, 256<<10))
	if err != nil {
		return Unpacked{}, unreadable(err)
	}
	defer plain.Close()
	u := &unpacker{data: data, index: newIndexWriter(index), buffer: make([]byte, 256<<10), maxBytes: maxBytes}
	sum := sha256.New()
	const perEntry = 2 << 10 // of headers and padding
	whole := &io.LimitedReader{R: io.TeeReader(plain, sum), N: maxBytes + MaxEntries*perEntry}
	for in, count := tar.NewReader(whole), 0; ; count++ {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return Unpacked{}, unreadable(err)
		} else if count >= MaxEntries {
			return Unpacked{}, errTooManyFiles
		}
		if err := u.add(header, in); err != nil {
			return Unpacked{}, err
		}
	}
	if _, err := io.Copy(io.Discard, whole); err != nil {
		return Unpacked{}, unreadable(err)
	} else if whole.N == 0 {
		return Unpacked{}, u.tooLarge()
	}
	return Unpacked{hex.EncodeToString(sum.Sum(nil)), u.end}, errors.Join(data.Truncate(u.end), u.index.out.Flush())
}

func unreadable(err error) error {
	return errdefs.New(errdefs.Invalid, "it is not a whole tar archive: %v", err)
}

func (u *unpacker) tooLarge() error {
	return errdefs.New(errdefs.TooLarge, "an image may unpack to at most %d MiB", u.maxBytes>>20)
}

func decompress(in *bufio.Reader) (io.ReadCloser, error) {
	switch magic, _ := in.Peek(10); {
	case bytes.HasPrefix(magic, []byte{0x1f, 0x8b}):
		return gzip.NewReader(in)
	case bytes.HasPrefix(magic, []byte{0x28, 0xb5, 0x2f, 0xfd}):
		decoder, err := zstd.NewReader(in, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(128<<20))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	case bytes.HasPrefix(magic, []byte("\xfd7zXZ\x00")):
		return nil, errors.New("xz is not supported, but gzip, zstd and bzip2 are")
	case bytes.HasPrefix(magic, []byte("BZh")) && bytes.HasSuffix(magic, []byte("1AY&SY")):
		return io.NopCloser(bzip2.NewReader(in)), nil
	}
	return io.NopCloser(in), nil
}

func cleanPath(name string) (string, error) {
	relative := path.Clean(strings.TrimLeft(name, "/"))
	if relative == ".." || strings.HasPrefix(relative, "../") {
		return "", errdefs.New(errdefs.Invalid, "the path %.200q leads out of the archive", name)
	}
	if len(relative) >= MaxPathBytes || slices.ContainsFunc(strings.Split(relative, "/"), func(part string) bool { return len(part) > maxNameBytes }) {
		return "", errdefs.New(errdefs.Invalid, "the path %.200q is too long", name)
	}
	return path.Join("/", relative), nil
}

var fileTypes = map[byte]uint32{
	tar.TypeReg: unix.S_IFREG, tar.TypeGNUSparse: unix.S_IFREG, tar.TypeCont: unix.S_IFREG, tar.TypeDir: unix.S_IFDIR,
	tar.TypeSymlink: unix.S_IFLNK, tar.TypeFifo: unix.S_IFIFO, tar.TypeChar: unix.S_IFCHR, tar.TypeBlock: unix.S_IFBLK,
}

const deletedPrefix, emptiedName = ".wh.", ".wh..wh..opq"

func (u *unpacker) add(header *tar.Header, content io.Reader) (err error) {
	if header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	e := Entry{Inode: Inode{
		Mode: fileTypes[header.Typeflag] | uint32(header.Mode&0o7777), UID: uint32(header.Uid), GID: uint32(header.Gid), ModifiedNS: max(0, header.ModTime.UnixNano()),
	}}
	if e.Path, err = cleanPath(header.Name); err != nil {
		return err
	}
	dir, name := path.Split(e.Path)
	switch deleted, isDeletion := strings.CutPrefix(name, deletedPrefix); {
	case name == emptiedName:
		e = Entry{Kind: Empty, Path: path.Clean(dir)}
	case isDeletion && (deleted == "" || deleted == "." || deleted == ".."):
		err = errdefs.New(errdefs.Invalid, "the path %.200q leads out of its directory", header.Name)
	case isDeletion:
		e = Entry{Kind: Delete, Path: dir + deleted}
	case header.Typeflag == tar.TypeLink:
		e.Kind = HardLink
		e.Target, err = cleanPath(header.Linkname)
	case e.is(unix.S_IFREG):
		err = u.addData(&e, header.Size, content)
	case e.is(unix.S_IFLNK):
		if e.Target, e.Mode = header.Linkname, unix.S_IFLNK|0o777; e.Target == "" || len(e.Target) > MaxPathBytes {
			err = errdefs.New(errdefs.Invalid, "the link %.200q has an empty or too long target", header.Name)
		}
	case e.is(unix.S_IFCHR) || e.is(unix.S_IFBLK):
		e.Device = uint32(unix.Mkdev(uint32(header.Devmajor), uint32(header.Devminor)))
	case e.is(0):
		err = errdefs.New(errdefs.Invalid, "%.200q is of an unknown type", header.Name)
	}
	if u.nameBytes += len(e.Path) + len(e.Target); err != nil {
		return err
	} else if u.nameBytes > maxAllNameBytes {
		return errTooManyFiles
	}
	return u.index.encoder.Encode(e)
}

var zeros [256 << 10]byte

func (u *unpacker) addData(e *Entry, size int64, content io.Reader) error {
	if size > u.maxBytes-u.end {
		return u.tooLarge()
	}
	e.Size, e.Offset = size, u.end
	sum := sha256.New()
	for done := int64(0); done < size; {
		chunk := u.buffer[:min(int64(len(u.buffer)), size-done)]
		if _, err := io.ReadFull(content, chunk); err != nil {
			return unreadable(err)
		}
		if sum.Write(chunk); !bytes.Equal(chunk, zeros[:len(chunk)]) {
			if err := u.write(chunk, e.Offset+done); err != nil {
				return err
			}
		}
		done += int64(len(chunk))
	}
	e.Sum, u.end = sum.Sum(nil), u.end+wholeBlocks(size)
	return nil
}

// write leaves the host's reserve. The server holds the project to its share, but sees only what is compressed.
func (u *unpacker) write(chunk []byte, offset int64) error {
	const every, reserve = 16 << 20, 256 << 20
	var disk unix.Statfs_t
	if offset >= u.checked {
		if u.checked = offset + every; unix.Fstatfs(int(u.data.Fd()), &disk) == nil && int64(disk.Bavail)*disk.Bsize < reserve {
			return errdefs.New(errdefs.NoSpace, "the host's disk has no room for it")
		}
	}
	_, err := u.data.WriteAt(chunk, offset)
	return err
}
