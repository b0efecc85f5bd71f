package layer

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/bzip2"
	"crypto/sha256"
	"encoding/gob"
	"encoding/hex"
	"errors"
	"io"
	"path"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"ramet/internal/sys/errdefs"
)

const (
	chunkBytes = 256 << 10
	// tarBytesPerEntry allows for an entry's headers and padding.
	tarBytesPerEntry = 2 << 10
)

// unpacker turns one tar into a stream of entries, in which each regular file's content follows its entry.
type unpacker struct {
	out       *bufio.Writer
	encoder   *gob.Encoder
	nameBytes int
}

// unpack reads a tar, which may be compressed. It returns the SHA-256 of the uncompressed tar, in hex.
func unpack(source io.Reader, stream io.Writer, maxBytes int64) (digest string, err error) {
	plain, err := decompress(bufio.NewReaderSize(source, chunkBytes))
	if err != nil {
		return "", errUnreadable(err)
	}
	defer plain.Close()
	out := bufio.NewWriterSize(struct{ io.Writer }{stream}, chunkBytes) // The wrapper hides ReadFrom, which would bypass the buffer.
	u := &unpacker{out: out, encoder: gob.NewEncoder(out)}
	sum := sha256.New()
	limited := &io.LimitedReader{R: io.TeeReader(plain, sum), N: maxBytes + MaxEntries*tarBytesPerEntry}
	if err := u.addAll(tar.NewReader(limited), maxBytes); err != nil {
		return "", err
	}
	// The digest also covers the padding after the last entry.
	if _, err := io.Copy(io.Discard, limited); err != nil {
		return "", errUnreadable(err)
	}
	if limited.N == 0 {
		return "", errTooLarge(maxBytes)
	}
	return hex.EncodeToString(sum.Sum(nil)), out.Flush()
}

func errUnreadable(err error) error {
	return errdefs.New(errdefs.Invalid, "it is not a whole tar archive: %v", err)
}

func errTooLarge(maxBytes int64) error {
	return errdefs.New(errdefs.TooLarge, "an image may unpack to at most %d MiB", maxBytes>>20)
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

func (u *unpacker) addAll(archive *tar.Reader, maxBytes int64) error {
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
		if header.Size > maxBytes {
			return errTooLarge(maxBytes)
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
	if e.hasContent() {
		e.Size = header.Size
	}
	u.nameBytes += e.nameBytes()
	if u.nameBytes > maxAllNameBytes {
		return errTooManyFiles
	}
	if err := writeEntry(u.out, u.encoder, e); err != nil {
		return err
	}
	if _, err := io.CopyN(u.out, content, e.Size); err != nil {
		return errUnreadable(err)
	}
	return nil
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
	if !e.canHaveXattrs() {
		return e, nil
	}
	e.xattrs, err = xattrsInTar(header.PAXRecords, e.Mode)
	if errors.Is(err, errXattrsTooLarge) {
		return Entry{}, errdefs.New(errdefs.TooLarge, "%.200q %v", header.Name, err)
	}
	if err != nil {
		return Entry{}, errdefs.New(errdefs.Invalid, "%.200q %v", header.Name, err)
	}
	return e, nil
}
