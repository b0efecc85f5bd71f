package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"ramet/internal/backend"
	"ramet/internal/backend/gpu"
	"ramet/internal/database"
	"ramet/internal/image/imagecache"
	"ramet/internal/storage/archive"
	"ramet/internal/storage/artifact"
	"ramet/internal/storage/datadir"
	"ramet/internal/storage/sharedstore"
	"ramet/internal/sys/host"
	"ramet/internal/sys/hostfile"
)

// Import moves a single machine's data into a new fleet, whose first node that machine then is. Its server must have stopped.
// Its running sandboxes run on. After a failure it is as it was, and this can be repeated.
func Import(ctx context.Context, options Options) (err error) {
	own := filepath.Join(options.DataDir, databaseFile)
	if !options.inFleet() {
		return errors.New("--database and --bucket must name the fleet")
	} else if !exists(own) {
		return fmt.Errorf("%s has no single machine's data", options.DataDir)
	}
	data, err := lockDataDir(options.DataDir)
	if err != nil {
		return err
	}
	defer data.Close()
	if stored, _ := os.ReadFile(secretsKeyFile(data.path)); len(stored) > 0 && cmp.Or(options.SecretsKey, strings.TrimSpace(string(stored))) != strings.TrimSpace(string(stored)) {
		return fmt.Errorf("RAMET_SECRETS_KEY is not the key in %s, which the fleet must take over", secretsKeyFile(data.path))
	}
	owner, err := database.OwnerOf(ctx, own)
	if err != nil {
		return err
	}
	if _, err := datadir.Open(data.path, owner, options.Log); err != nil {
		return err
	}
	from, err := database.Open(ctx, own)
	if err != nil {
		return err
	}
	mayHaveLanded := exists(filepath.Join(data.path, nodeFile))
	if err = errors.Join(importFrom(ctx, options, data.path, from, &mayHaveLanded), from.Close()); err != nil && mayHaveLanded {
		return err // The next try must come as the same node.
	} else if err != nil {
		return errors.Join(err, os.RemoveAll(filepath.Join(data.path, nodeFile)))
	}
	return cmp.Or(os.Rename(own, own+".imported"), hostfile.Sync(data.path))
}

func importFrom(ctx context.Context, options Options, dataDir string, from *database.DB, mayHaveLanded *bool) (err error) {
	also := func(closer func() error) { err = errors.Join(err, closer()) }
	to, err := database.OpenPostgres(ctx, options.Fleet.Database)
	if err != nil {
		return err
	}
	defer also(to.Close)
	_, vault, err := openKeys(ctx, options, dataDir, from)
	if err != nil {
		return err
	}
	id, err := enrol(ctx, options, dataDir, to, vault)
	if err != nil {
		return err
	} else if done, err := to.CheckImport(ctx, id.DiskID); done || err != nil {
		return err
	}
	machines, err := backend.Open(dataDir, nil, backend.MicroVMOptions{}, new(gpu.Host)) // It starts nothing.
	if err != nil {
		return err
	}
	defer also(machines.Close)
	machine := host.Meter{DataDir: dataDir}
	archive, err := openArchive(ctx, options, machine, from, machines)
	if err != nil {
		return err
	}
	defer archive.Close()
	shared, err := openDepot(ctx, options, to, vault, machine, machines)
	if err != nil {
		return err
	}
	defer shared.Depot.Close()
	node := &membership{depot: shared.Depot}
	if shared.Images, err = imagecache.Open(imagecache.Config{Dir: filepath.Join(dataDir, "images"), Store: from.Images, Remote: node.images(), Log: options.Log}); err != nil {
		return err
	}
	defer also(shared.Images.Close)
	stock, err := from.Stock(ctx)
	for i := 0; err == nil && i < len(stock); i++ {
		options.Log.Info(fmt.Sprintf("storing %d of %d: the %s %s", i+1, len(stock), stock[i].Kind, stock[i].Name))
		err = importOne(ctx, stock[i], archive, shared, node.artifacts(), dataDir)
	}
	if err != nil {
		return err
	}
	*mayHaveLanded = true
	return to.Import(ctx, from, id.Name, id.DiskID)
}

func importOne(ctx context.Context, item database.Item, archive *archive.Archive, shared *sharedstore.Snapshots, artifacts artifact.Remote, dataDir string) error {
	switch item.Kind {
	case "image":
		if !shared.Images.IsHere(imagecache.Record{Image: item.Name}) { // It was evicted, and is pulled again.
			return nil
		}
		return shared.Images.Share(ctx, item.Project, item.Name)
	case "artifact":
		file, err := os.Open(filepath.Join(dataDir, "artifacts", item.Name))
		if err != nil {
			return err
		}
		defer file.Close()
		return artifacts.Put(ctx, item.Project, item.Name, file)
	}
	if err := archive.Fetch(item.Name); err != nil {
		return err
	}
	return shared.Share(ctx, item.Project, item.Name)
}
