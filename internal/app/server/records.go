package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"ramet/internal/database"
	"ramet/internal/storage/datadir"
)

// openRecords returns a server's own database, or its fleet's. It refuses one that is not the data directory's before it changes either.
func openRecords(ctx context.Context, options Options, data *dataDir) (records *database.DB, err error) {
	own := filepath.Join(data.path, databaseFile)
	switch {
	case !options.inFleet() && !exists(own) && exists(filepath.Join(data.path, nodeFile)):
		return nil, fmt.Errorf("%s belongs to a node of a fleet, so the server needs --database and --bucket", data.path)
	case options.inFleet() && exists(own):
		return nil, fmt.Errorf("%s has a single machine's data; move that into the fleet with ramet node import, or use another --data", data.path)
	case options.inFleet():
		return openFleetRecords(ctx, options, data)
	}
	err = data.withRoom(func() error {
		owner, err := database.OwnerOf(ctx, own)
		if err != nil {
			return err
		}
		if data.tracker, err = datadir.Open(data.path, owner, options.Log); err != nil {
			return err
		}
		records, err = database.Open(ctx, own)
		return err
	})
	if err != nil {
		return nil, err
	}
	records.OnFullDisk(data.reserve.Release)
	if err := records.ReissueTokens(ctx); err != nil {
		return nil, errors.Join(err, records.Close())
	}
	return records, nil
}

func openFleetRecords(ctx context.Context, options Options, data *dataDir) (*database.DB, error) {
	if err := checkFleetOf(ctx, data.path, options.Fleet.Database); err != nil {
		return nil, err
	}
	err := data.withRoom(func() (err error) {
		data.tracker, err = datadir.Open(data.path, "", options.Log)
		return err
	})
	if err != nil {
		return nil, err
	}
	return database.OpenPostgres(ctx, options.Fleet.Database)
}

// checkFleetOf keeps a node from making a new fleet in an empty database, or migrating another's.
func checkFleetOf(ctx context.Context, dataDir, databaseURL string) error {
	var id nodeIdentity
	stored, _ := os.ReadFile(filepath.Join(dataDir, nodeFile))
	_ = json.Unmarshal(stored, &id) // A new node has none, and identify reports a damaged one.
	if id.FleetID == "" {
		return nil
	}
	found, err := database.FleetAt(ctx, databaseURL)
	if err != nil || found == id.FleetID {
		return err
	}
	return errOtherFleet(dataDir)
}

func errOtherFleet(dataDir string) error {
	return fmt.Errorf("--database is not that of the fleet that %s belongs to, and nothing was changed; give that one, or a copy of it, or use another --data", dataDir)
}
