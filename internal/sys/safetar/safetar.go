// Package safetar packs a directory as a tar, and unpacks an untrusted tar into a directory without writing outside it.
// The CLI and the guest agent both use it, so it builds for every system that the CLI runs on.
package safetar

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"strings"
	"time"

	"ramet/internal/sys/errdefs"
)

// A file goes to a name with one of these prefixes beside its target, and replaces the target only when it is whole.
const (
	StagingPrefix = ".ramet-upload-"
	// ReplacingPrefix tells a watch that the target is not new.
	ReplacingPrefix = StagingPrefix + "over-"
)

// failureComment begins the comment with which a tar that breaks off gives the cause.
const failureComment = "the archive breaks off: "

var errEscapes = errdefs.New(errdefs.Invalid, "it leads out of the directory")

// Explain blames the data for an error of reading a tar.
func Explain(err error) error {
	switch {
	case errors.Is(err, tar.ErrHeader), errors.Is(err, tar.ErrFieldTooLong), errors.Is(err, io.ErrUnexpectedEOF):
		return errdefs.New(errdefs.Invalid, "the data is not a whole, uncompressed tar archive (%v)", err)
	case strings.HasSuffix(err.Error(), "path escapes from parent"): // os does not export this error.
		return errEscapes
	}
	return err
}

// WithTop puts an entry for the directory itself before a tar of what is in it.
func WithTop(mode fs.FileMode, modified time.Time, packed io.Reader) (io.Reader, error) {
	var entry bytes.Buffer
	header := &tar.Header{Name: "./", Typeflag: tar.TypeDir, Mode: tarMode(mode | fs.ModeDir), ModTime: modified, Format: tar.FormatPAX}
	err := tar.NewWriter(&entry).WriteHeader(header)
	return io.MultiReader(&entry, packed), err
}

// keptMode drops the bits that would give rights to whoever runs a file.
func keptMode(mode fs.FileMode) fs.FileMode {
	if mode.IsDir() {
		return mode & (fs.ModePerm | fs.ModeSetgid | fs.ModeSticky)
	}
	return mode.Perm()
}

func tarMode(mode fs.FileMode) int64 {
	kept := keptMode(mode)
	bits := int64(kept.Perm())
	if kept&fs.ModeSetgid != 0 {
		bits |= 0o2000
	}
	if kept&fs.ModeSticky != 0 {
		bits |= 0o1000
	}
	return bits
}
