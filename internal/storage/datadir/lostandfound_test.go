package datadir_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"ramet/internal/database"
	"ramet/internal/storage/artifact"
	"ramet/internal/storage/datadir"
	"ramet/internal/storage/snapshot"
	"ramet/internal/storage/volume"
)

// A start sets nothing in lost+found aside, so the sweeps that follow must leave it alone too.
func TestAStartKeepsWhatFsckHasRecovered(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := t.TempDir()
	var recovered []string
	for _, folder := range []string{datadir.Volumes, datadir.Snapshots, datadir.Artifacts} {
		file := filepath.Join(dir, folder, "lost+found", "#12")
		check(os.MkdirAll(filepath.Dir(file), 0o700))
		check(os.WriteFile(file, []byte("data"), 0o600))
		recovered = append(recovered, file)
	}
	db, err := database.Open(t.Context(), filepath.Join(dir, datadir.DatabaseFile))
	check(err)
	defer func() { check(db.Close()) }()

	_, volumesErr := volume.Open(t.Context(), volume.Config{Dir: filepath.Join(dir, datadir.Volumes), Store: db.Volumes})
	content := artifact.LocalContent{Dir: filepath.Join(dir, datadir.Artifacts), Records: db.Artifacts}
	_, artifactsErr := artifact.Open(t.Context(), artifact.Config{Dir: content.Dir, Store: db.Artifacts, Content: content})
	snapshots, snapshotsErr := snapshot.Open(filepath.Join(dir, datadir.Snapshots))
	check(errors.Join(volumesErr, artifactsErr, snapshotsErr))

	names, err := snapshots.Names()
	check(err)
	if len(names) > 0 {
		t.Errorf("%q are taken for snapshots", names)
	}
	for _, file := range recovered {
		_, err := os.Stat(file)
		check(err)
	}
}
