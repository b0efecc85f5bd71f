package backup

import (
	"encoding/hex"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"ramet/internal/storage/datadir"
	"ramet/internal/sys/hostfile"
)

// The names of the first and the last entry, and the prefix of a run's.
const (
	firstMark = "@ramet-backup-1"
	lastMark  = "@end"
	runPrefix = "@"
)

// The PAX records that a backup adds. idRecord has a file's hostfile.IDAttribute in hexadecimal, after idPrefix.
const (
	sizeRecord = "RAMET.size"
	idRecord   = "RAMET.id"
	idPrefix   = "0x"
	maxIDBytes = 16
)

// volumesPrefix begins the names of the entries that belong to volumes. Only those keep their owners, and may be symbolic links.
const volumesPrefix = datadir.Volumes + "/"

func sizeRecords(size int64) map[string]string {
	return map[string]string{sizeRecord: strconv.FormatInt(size, 10)}
}

// idRecords returns the record of a file's id, or an empty map if the file has none.
func idRecords(file *os.File) map[string]string {
	var id [maxIDBytes]byte
	length, err := unix.Fgetxattr(int(file.Fd()), hostfile.IDAttribute, id[:])
	if err != nil {
		return make(map[string]string)
	}
	return map[string]string{idRecord: idPrefix + hex.EncodeToString(id[:length])}
}
