package server

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"ramet/internal/storage/datadir"
	"ramet/internal/sys/hostfile"
)

// nodeFile ties a data directory to its place in a fleet. Under another name or in another fleet,
// the server would take its sandboxes and volumes for leftovers.
const (
	nodeFile     = datadir.NodeFile
	databaseFile = datadir.DatabaseFile
)

type nodeIdentity struct {
	Version int    `json:"version"`
	Name    string `json:"name"`
	DiskID  string `json:"disk_id"`
	FleetID string `json:"fleet_id"`
}

func exists(name string) bool {
	_, err := os.Lstat(name)
	return err == nil
}

var validNodeName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,252}$`)

// identify returns who the data directory is, and first makes it somebody.
func identify(dataDir, name, fleetID string) (id nodeIdentity, err error) {
	file := filepath.Join(dataDir, nodeFile)
	stored, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		host, _ := os.Hostname() // Without one, the name is refused.
		id = nodeIdentity{1, cmp.Or(name, host), rand.Text(), fleetID}
		if !validNodeName.MatchString(id.Name) {
			return id, fmt.Errorf("--node-name: %q is not a name of letters, digits, dots, dashes and underscores", id.Name)
		}
		encoded, _ := json.Marshal(id) // It has only strings and a number.
		return id, hostfile.Replace(file, encoded)
	} else if err == nil {
		err = json.Unmarshal(stored, &id)
	}
	switch {
	case err != nil:
		err = fmt.Errorf("%s: %w", file, err)
	case id.Version != 1:
		err = fmt.Errorf("%s has format %d, and this build knows 1", file, id.Version)
	case id.FleetID != fleetID:
		err = errOtherFleet(dataDir)
	case cmp.Or(name, id.Name) != id.Name:
		err = fmt.Errorf("--node-name: %s belongs to the node %s", dataDir, id.Name)
	}
	return id, err
}
