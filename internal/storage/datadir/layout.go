package datadir

import (
	"os"
	"regexp"

	"ramet/internal/sys/hostfile"
)

// The files that say whose a directory is.
const (
	DatabaseFile = "ramet.db"
	NodeFile     = "node.json"
	markFile     = "directory.json"
	// ImageStoreFile lets a server notice that a copy of its directory uses the same image store.
	ImageStoreFile = "image-store.json"
)

// The folders that hold what the database's records name.
const (
	Volumes   = "volumes"
	Snapshots = "snapshots"
	Artifacts = "artifacts"
)

// recordedFolders are those whose entries the database names.
var recordedFolders = []string{Volumes, Snapshots, Artifacts}

var idPattern = regexp.MustCompile(`^(vo|ar|s[a-z])[a-z0-9]{22}$`)

// isID reports whether a name is one that Ramet gives to a volume, an artifact or a snapshot.
func isID(name string) bool { return idPattern.MatchString(name) }

// namesIn lists a directory without its lost+found. A directory that is missing has no names.
func namesIn(dir string) (names []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.Name() != hostfile.LostAndFound {
			names = append(names, entry.Name())
		}
	}
	return names
}
