package backup

import (
	"archive/tar"
	"fmt"
	"path"

	"ramet/internal/storage/archive"
	"ramet/internal/storage/datadir"
)

// archivedSnapshot is one whose files are read from the archive, as the backup is written.
type archivedSnapshot struct {
	name  string
	files []archive.File
}

// addArchived downloads archived snapshots into the backup. A file that several of them share is added once, and then linked.
func (w *Writer) addArchived(snapshots []archivedSnapshot) error {
	type content struct {
		hash [32]byte
		size int64
	}
	firstNames := make(map[content]string)
	for _, snapshot := range snapshots {
		for _, file := range snapshot.files {
			name := path.Join(datadir.Snapshots, snapshot.name, file.Name)
			key := content{hash: file.Hash, size: file.Size}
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
	if err := w.beginFile(name, 0o600, file.Size); err != nil {
		return err
	}
	return file.Read(w.AddData)
}
