package datadir

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"ramet/internal/sys/hostfile"
)

// mark is the content of markFile. It says how far the directory's database has come.
type mark struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	// Run is a random id that each start gives both the mark and the database. NextRun is the same id,
	// written first, so that a start which dies between the two writes leaves a database that is still current.
	Run     string `json:"run"`
	NextRun string `json:"next_run,omitempty"`
	// Serial is the database's last serial number in this run. A power cut can take the database back
	// as far as Synced, so Serial counts only while the host's boot id is still Boot.
	Serial int64  `json:"serial"`
	Synced int64  `json:"synced"`
	Boot   string `json:"boot"`
}

const markVersion = 1

// markBytes is one sector, which a disk writes whole. Overwriting it needs no free space.
const markBytes = 512

// readMark returns the zero mark if the directory has none.
func readMark(dir string) (m mark, err error) {
	file := filepath.Join(dir, markFile)
	stored, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return mark{}, nil
	}
	if err != nil {
		return mark{}, err
	}
	err = json.Unmarshal(stored, &m)
	if err != nil || m.ID == "" {
		return mark{}, fmt.Errorf("%s is damaged; remove it, and the next start sets aside whatever the database does not name", file)
	}
	if m.Version != markVersion {
		return mark{}, fmt.Errorf("%s has format %d, and this build knows %d; run a newer Ramet", file, m.Version, markVersion)
	}
	return m, nil
}

func (m mark) encode() []byte {
	encoded, _ := json.Marshal(m) // It has only strings and numbers.
	padding := bytes.Repeat([]byte(" "), max(0, markBytes-1-len(encoded)))
	return slices.Concat(encoded, padding, []byte("\n"))
}

// covers reports whether a database has all that this directory has seen it record.
func (m mark) covers(found Position, boot string) bool {
	if found.Run == "" {
		return false
	}
	if found.Run == m.NextRun {
		return true
	}
	least := m.Synced
	if boot == m.Boot {
		least = m.Serial
	}
	return found.Run == m.Run && found.Serial >= least
}

func (m mark) create(dir string) error {
	return hostfile.Replace(filepath.Join(dir, markFile), m.encode())
}

// isDraft recognizes what a crash leaves of a hostfile.Replace.
func isDraft(name string) bool { return strings.HasPrefix(name, ".new-") }

func (m mark) overwrite(dir string, how Durability) error {
	flags := os.O_WRONLY
	if how == Synced {
		flags |= unix.O_DSYNC
	}
	file, err := os.OpenFile(filepath.Join(dir, markFile), flags, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(m.encode())
	return errors.Join(err, file.Close())
}

func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // Without it a power cut sets more aside than it must.
	return strings.TrimSpace(string(id))
}
