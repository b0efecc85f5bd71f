package server

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"ramet/internal/database"
	"ramet/internal/storage/datadir"
	"ramet/internal/sys/hostfile"
	"ramet/internal/sys/lazyregexp"
)

// nodeIdentity is stored in a data directory, and ties it to one name in one fleet.
// Under another name or in another fleet, the server would take its sandboxes and volumes for leftovers.
type nodeIdentity struct {
	Version int    `json:"version"`
	Name    string `json:"name"`
	DiskID  string `json:"disk_id"`
	FleetID string `json:"fleet_id"`
}

const identityVersion = 1

var validNodeName = lazyregexp.New(`^[A-Za-z0-9][A-Za-z0-9._-]{0,252}$`)

// identify returns the identity of a data directory, and first makes one if there is none. The name may be empty.
func identify(dataDir, name, fleetID string) (nodeIdentity, error) {
	id, err := readIdentity(dataDir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return createIdentity(dataDir, name, fleetID)
	case err != nil:
		return id, fmt.Errorf("%s: %w", identityFile(dataDir), err)
	case id.Version != identityVersion:
		return id, fmt.Errorf("%s has format %d, and this build knows %d", identityFile(dataDir), id.Version, identityVersion)
	case id.FleetID != fleetID:
		return id, errOtherFleet(dataDir)
	case name != "" && name != id.Name:
		return id, fmt.Errorf("--node-name: %s belongs to the node %s", dataDir, id.Name)
	}
	return id, nil
}

func identityFile(dataDir string) string { return filepath.Join(dataDir, datadir.NodeFile) }

func readIdentity(dataDir string) (nodeIdentity, error) {
	var id nodeIdentity
	stored, err := os.ReadFile(identityFile(dataDir))
	if err != nil {
		return id, err
	}
	err = json.Unmarshal(stored, &id)
	return id, err
}

func createIdentity(dataDir, name, fleetID string) (nodeIdentity, error) {
	if name == "" {
		name, _ = os.Hostname() // Without a host name, the empty name is refused below.
	}
	if !validNodeName.MatchString(name) {
		return nodeIdentity{}, fmt.Errorf("--node-name: %q is not a name of letters, digits, dots, dashes and underscores", name)
	}
	id := nodeIdentity{Version: identityVersion, Name: name, DiskID: rand.Text(), FleetID: fleetID}
	encoded, _ := json.Marshal(id) // Strings and a number always encode.
	return id, hostfile.Replace(identityFile(dataDir), encoded)
}

// checkFleetOf keeps a node from making a new fleet in an empty database, or migrating another fleet's.
func checkFleetOf(ctx context.Context, dataDir, databaseURL string) error {
	id, _ := readIdentity(dataDir) // A new node has no identity, and identify reports a damaged one.
	if id.FleetID == "" {
		return nil
	}
	found, err := database.FleetAt(ctx, databaseURL)
	if err != nil {
		return err
	}
	if found != id.FleetID {
		return errOtherFleet(dataDir)
	}
	return nil
}

func errOtherFleet(dataDir string) error {
	return fmt.Errorf("--database is not that of the fleet that %s belongs to, and nothing was changed; give that one, or a copy of it, or use another --data", dataDir)
}
