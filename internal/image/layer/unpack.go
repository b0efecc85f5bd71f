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
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"ramet/internal/sys/errdefs"
)

// Unpacked is the result of unpacking a layer.
type Unpacked struct {
	// Digest is the SHA-256 of the uncompressed tar, in hex.
	Digest string `json:"digest"`
	Bytes  int64  `json:"bytes"`
}

const (
	chunkBytes = 256 << 10
	// tarBytesPerEntry allows for an entry's headers and padding.
	tarBytesPerEntry = 2 << 10
	// The unpacker leaves diskReserve free on the host's disk, and looks at the disk after each diskCheckBytes.
	diskReserve    = 256 << 20
	diskCheckBytes = 16 << 20
)

// unpacker turns one tar into a layer's data and index.
type unpacker struct {
	data     *os.File
	index    indexWriter
	buffer   []byte
	maxBytes int64
	// end is the size of the data so far.
	end       int64
	nameBytes int
	// nextDiskCheck is the offset at which the disk's free space is looked at again.
	nextDiskCheck int64
}

// unpack reads a tar, which may be compressed.
func unpack(source io.Reader, data *os.File, index io.Writer, maxBytes int64) (Unpacked, error) {
	plain, err := decompress(bufio.NewReaderSize(source, chunkBytes))
	if err != nil {
		return Unpacked{}, errUnreadable(err)
	}
	defer plain.Close()
	u := &unpacker{data: data, index: newIndexWriter(index), buffer: make([]byte, chunkBytes), maxBytes: maxBytes}
	sum := sha256.New()
	limited := &io.LimitedReader{R: io.TeeReader(plain, sum), N: maxBytes + MaxEntries*tarBytesPerEntry}
	if err := u.addAll(tar.NewReader(limited)); err != nil {
		return Unpacked{}, err
	}
	// The digest also covers the padding after the last entry.
	if _, err := io.Copy(io.Discard, limited); err != nil {
		return Unpacked{}, errUnreadable(err)
	}
	if limited.N == 0 {
		return Unpacked{}, u.errTooLarge()
	}
	if err := data.Truncate(u.end); err != nil {
		return Unpacked{}, err
	}
	if err := u.index.flush(); err != nil {
		return Unpacked{}, err
	}
	return Unpacked{Digest: hex.EncodeToString(sum.Sum(nil)), Bytes: u.end}, nil
}

func errUnreadable(err error) error {
	return errdefs.New(errdefs.Invalid, "it is not a whole tar archive: %v", err)
}

func (u *unpacker) errTooLarge() error {
	return errdefs.New(errdefs.TooLarge, "an image may unpack to at most %d MiB", u.maxBytes>>20)
}

// decompress tells the kind of compression from the first bytes.
func decompress(in *bufio.Reader) (io.ReadCloser, error) {
	magic, _ := in.Peek(10) // A shorter input fails as a tar.
	switch {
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

func (u *unpacker) addAll(archive *tar.Reader) error {
	for count := 0; ; count++ {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) { // cleanPath judges the paths.
			return errUnreadable(err)
		}
		if count >= MaxEntries {
			return errTooManyFiles
		}
		if err := u.add(header, archive); err != nil {
			return err
		}
	}
}

func (u *unpacker) add(header *tar.Header, content io.Reader) error {
	if header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	e, err := entryOf(header)
	if err != nil {
		return err
	}
	if e.Kind == Create && e.is(unix.S_IFREG) {
		if err := u.addContent(&e, header.Size, content); err != nil {
			return err
		}
	}
	u.nameBytes += len(e.Path) + len(e.Target)
	if u.nameBytes > maxAllNameBytes {
		return errTooManyFiles
	}
	return u.index.add(e)
}

var fileTypes = map[byte]uint32{
	tar.TypeReg:       unix.S_IFREG,
	tar.TypeGNUSparse: unix.S_IFREG,
	tar.TypeCont:      unix.S_IFREG,
	tar.TypeDir:       unix.S_IFDIR,
	tar.TypeSymlink:   unix.S_IFLNK,
	tar.TypeFifo:      unix.S_IFIFO,
	tar.TypeChar:      unix.S_IFCHR,
	tar.TypeBlock:     unix.S_IFBLK,
}

// The OCI format marks deletions with these names.
const (
	whiteoutPrefix = ".wh."
	opaqueWhiteout = ".wh..wh..opq"
)

// entryOf leaves out a regular file's content.
func entryOf(header *tar.Header) (Entry, error) {
	name, err := cleanPath(header.Name)
	if err != nil {
		return Entry{}, err
	}
	dir, base := path.Split(name)
	if base == opaqueWhiteout {
		return Entry{Kind: Empty, Path: path.Clean(dir)}, nil
	}
	if deleted, isWhiteout := strings.CutPrefix(base, whiteoutPrefix); isWhiteout {
		if deleted == "" || deleted == "." || deleted == ".." {
			return Entry{}, errdefs.New(errdefs.Invalid, "the path %.200q leads out of its directory", header.Name)
		}
		return Entry{Kind: Delete, Path: dir + deleted}, nil
	}

	e := Entry{Path: name, Inode: Inode{
		Mode:       fileTypes[header.Typeflag] | uint32(header.Mode&0o7777),
		UID:        uint32(header.Uid),
		GID:        uint32(header.Gid),
		ModifiedNS: max(0, header.ModTime.UnixNano()),
	}}
	switch {
	case header.Typeflag == tar.TypeLink:
		e.Kind = HardLink
		e.Target, err = cleanPath(header.Linkname)
		return e, err
	case e.is(unix.S_IFLNK):
		if header.Linkname == "" || len(header.Linkname) > MaxPathBytes {
			return Entry{}, errdefs.New(errdefs.Invalid, "the link %.200q has an empty or too long target", header.Name)
		}
		e.Target = header.Linkname
		e.Mode = unix.S_IFLNK | 0o777
	case e.is(unix.S_IFCHR) || e.is(unix.S_IFBLK):
		e.Device = uint32(unix.Mkdev(uint32(header.Devmajor), uint32(header.Devminor)))
	case e.fileType() == 0:
		return Entry{}, errdefs.New(errdefs.Invalid, "%.200q is of an unknown type", header.Name)
	}
	return e, nil
}

var zeros [chunkBytes]byte

// addContent appends a file's content to the data, and notes its place in the entry. Chunks of zeros become holes.
func (u *unpacker) addContent(e *Entry, size int64, content io.Reader) error {
	if size > u.maxBytes-u.end {
		return u.errTooLarge()
	}
	sum := sha256.New()
	for done := int64(0); done < size; done += chunkBytes {
		chunk := u.buffer[:min(chunkBytes, size-done)]
		if _, err := io.ReadFull(content, chunk); err != nil {
			return errUnreadable(err)
		}
		sum.Write(chunk)
		if bytes.Equal(chunk, zeros[:len(chunk)]) {
			continue
		}
		if err := u.write(chunk, u.end+done); err != nil {
			return err
		}
	}
	e.Size = size
	e.Offset = u.end
	e.Sum = sum.Sum(nil)
	u.end += wholeBlocks(size)
	return nil
}

// write leaves the host's reserve free. The server holds the project to its share, but only from time to time.
func (u *unpacker) write(chunk []byte, offset int64) error {
	if offset >= u.nextDiskCheck {
		u.nextDiskCheck = offset + diskCheckBytes
		if u.isDiskFull() {
			return errdefs.New(errdefs.NoSpace, "the host's disk has no room for it")
		}
	}
	_, err := u.data.WriteAt(chunk, offset)
	return err
}

func (u *unpacker) isDiskFull() bool {
	var disk unix.Statfs_t
	if err := unix.Fstatfs(int(u.data.Fd()), &disk); err != nil {
		return false // The write finds out.
	}
	return int64(disk.Bavail)*disk.Bsize < diskReserve
}
