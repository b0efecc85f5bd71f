package backup

import (
	"archive/tar"
	"io"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/datadir"
	"ramet/internal/storage/volume"
)

// PackVolumes writes a backup that has only some volumes. dirs has their directories, by their ids.
func PackVolumes(to io.Writer, dirs map[string]string) error {
	w, err := NewWriter(to)
	if err != nil {
		return err
	}
	if err := w.out.WriteHeader(&tar.Header{Name: datadir.Volumes, Typeflag: tar.TypeDir, Mode: 0o700}); err != nil {
		return err
	}
	for id, dir := range dirs {
		if err := w.AddTree(dir, volumesPrefix+id); err != nil {
			return err
		}
	}
	return w.Close()
}

func (w *Writer) addVolumes(held volume.Held) error {
	if err := w.out.WriteHeader(&tar.Header{Name: datadir.Volumes, Typeflag: tar.TypeDir, Mode: 0o700, ModTime: time.Now()}); err != nil {
		return err
	}
	return held.CopyTo(w)
}

// AddEntry implements volume.Sink.
func (w *Writer) AddEntry(entry volume.Entry) error {
	header := &tar.Header{
		Name:    volumesPrefix + entry.Name,
		Mode:    int64(entry.Mode & 0o7777),
		Uid:     int(entry.UID),
		Gid:     int(entry.GID),
		ModTime: time.Unix(0, entry.Modified),
		Format:  tar.FormatPAX,
	}
	switch kind := entry.Mode & unix.S_IFMT; {
	case entry.SameAs != "":
		header.Typeflag = tar.TypeLink
		header.Linkname = volumesPrefix + entry.SameAs
	case kind == unix.S_IFLNK:
		header.Typeflag = tar.TypeSymlink
		header.Linkname = entry.Target
	case kind == unix.S_IFDIR:
		header.Typeflag = tar.TypeDir
	case kind == unix.S_IFIFO:
		header.Typeflag = tar.TypeFifo
	default:
		header.Typeflag = tar.TypeReg
		header.PAXRecords = sizeRecords(entry.Size)
	}
	return w.out.WriteHeader(header)
}
