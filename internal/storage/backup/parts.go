package backup

import (
	"archive/tar"
	"fmt"
	"path"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/archive"
	"ramet/internal/storage/volume"
)

// AddData adds a part of the last regular file.
func (w *Writer) AddData(data []byte, offset int64) error {
	if err := w.out.WriteHeader(&tar.Header{Name: "@" + strconv.FormatInt(offset, 10), Size: int64(len(data))}); err != nil {
		return err
	}
	_, err := w.out.Write(data)
	return err
}

func sizeRecords(size int64) map[string]string {
	return map[string]string{sizeRecord: strconv.FormatInt(size, 10)}
}

func (w *Writer) addVolumes(held volume.Held) error {
	if err := w.out.WriteHeader(&tar.Header{Name: "volumes", Typeflag: tar.TypeDir, Mode: 0o700, ModTime: time.Now()}); err != nil {
		return err
	}
	return held.CopyTo(w)
}

// AddEntry implements volume.Sink.
func (w *Writer) AddEntry(entry volume.Entry) error {
	header := &tar.Header{
		Name: "volumes/" + entry.Name, Mode: int64(entry.Mode & 0o7777), Uid: int(entry.UID), Gid: int(entry.GID),
		ModTime: time.Unix(0, entry.Modified), Format: tar.FormatPAX,
	}
	switch kind := entry.Mode & unix.S_IFMT; {
	case entry.SameAs != "":
		header.Typeflag, header.Linkname = tar.TypeLink, "volumes/"+entry.SameAs
	case kind == unix.S_IFLNK:
		header.Typeflag, header.Linkname = tar.TypeSymlink, entry.Target
	case kind == unix.S_IFDIR:
		header.Typeflag = tar.TypeDir
	default:
		header.Typeflag, header.PAXRecords = tar.TypeReg, sizeRecords(entry.Size)
	}
	return w.out.WriteHeader(header)
}

// archivedSnapshot is one whose files are read from the archive, as the backup is written.
type archivedSnapshot struct {
	name  string
	files []archive.File
}

// addArchived adds a file that several snapshots share once.
func (w *Writer) addArchived(snapshots []archivedSnapshot) error {
	type content struct {
		hash [32]byte
		size int64
	}
	firstNames := make(map[content]string)
	for _, snapshot := range snapshots {
		for _, file := range snapshot.files {
			name, key := path.Join("snapshots", snapshot.name, file.Name), content{file.Hash, file.Size}
			if err := w.addArchivedFile(name, firstNames[key], file); err != nil {
				return fmt.Errorf("the archived snapshot %s: %w", snapshot.name, err)
			}
			if firstNames[key] == "" {
				firstNames[key] = name
			}
		}
	}
	return nil
}

func (w *Writer) addArchivedFile(name, sameAs string, file archive.File) error {
	if sameAs != "" {
		return w.out.WriteHeader(&tar.Header{Name: name, Typeflag: tar.TypeLink, Linkname: sameAs})
	}
	header := &tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o600, ModTime: time.Now(), Format: tar.FormatPAX, PAXRecords: sizeRecords(file.Size)}
	if err := w.out.WriteHeader(header); err != nil {
		return err
	}
	return file.Read(w.AddData)
}
