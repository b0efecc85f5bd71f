package server

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"ramet/internal/backend"
	"ramet/internal/backend/gpu"
	"ramet/internal/database"
	"ramet/internal/image/imagecache"
	"ramet/internal/image/template"
	"ramet/internal/project/secrets"
	"ramet/internal/storage/archive"
	"ramet/internal/storage/datadir"
	"ramet/internal/storage/sharedstore"
	"ramet/internal/sys/host"
	"ramet/internal/sys/hostfile"
)

// Import moves a single machine's data into a new fleet, and makes the machine that fleet's first node.
// The machine's server must have stopped, and its sandboxes run on. After a failure the data is as it was, and Import can be repeated.
func Import(ctx context.Context, options Options) error {
	if options.Fleet.Database == "" {
		return errors.New("--database and --bucket must name the fleet")
	}
	sqliteFile := filepath.Join(options.DataDir, datadir.DatabaseFile)
	if !exists(sqliteFile) {
		return fmt.Errorf("%s has no single machine's data", options.DataDir)
	}
	data, err := lockDataDir(options.DataDir)
	if err != nil {
		return err
	}
	defer func() { _ = data.unlock() }() // Nothing was written to the lock.
	if err := checkSecretsKey(options.SecretsKey, secretsKeyFile(data.path)); err != nil {
		return err
	}

	i := &importer{options: options, dataDir: data.path, mayBeImported: exists(identityFile(data.path))}
	if err := i.openSource(ctx, sqliteFile); err != nil {
		return err
	}
	importErr := i.run(ctx)
	closeErr := i.closers.closeAll()
	if err := errors.Join(importErr, closeErr); err != nil {
		return errors.Join(err, i.undoIdentity())
	}
	if err := os.Rename(sqliteFile, sqliteFile+".imported"); err != nil {
		return err
	}
	return hostfile.Sync(data.path)
}

// checkSecretsKey refuses a key other than the one that has encrypted the machine's secrets.
func checkSecretsKey(given, file string) error {
	stored, _ := os.ReadFile(file) // A machine that was always given its key has no file.
	if given == "" || len(stored) == 0 || given == strings.TrimSpace(string(stored)) {
		return nil
	}
	return fmt.Errorf("RAMET_SECRETS_KEY is not the key in %s, which the fleet must take over", file)
}

// importer holds the parts of one Import.
type importer struct {
	options Options
	dataDir string
	closers closers
	// mayBeImported is set once the fleet's database may have the records, from this try or an earlier one.
	mayBeImported bool

	source    *database.DB
	target    *database.DB
	local     *backend.Runtime
	archive   *archive.Archive
	shared    *sharedstore.Snapshots
	images    *imagecache.Cache
	templates *template.Catalog
}

func (i *importer) openSource(ctx context.Context, file string) error {
	owner, err := database.OwnerOf(ctx, file)
	if err != nil {
		return err
	}
	// This refuses a database that is not the directory's.
	if _, err := datadir.Open(i.dataDir, owner, i.options.Log); err != nil {
		return err
	}
	i.source, err = database.Open(ctx, file)
	if err != nil {
		return err
	}
	i.closers.push(i.source.Close)
	return nil
}

// run uploads the files first, so that no record in the fleet names something that the bucket lacks.
func (i *importer) run(ctx context.Context) (err error) {
	i.target, err = database.OpenPostgres(ctx, i.options.Fleet.Database)
	if err != nil {
		return err
	}
	i.closers.push(i.target.Close)
	if err := checkFleetKeys(i.options, i.dataDir); err != nil {
		return err
	}
	_, vault, err := openKeysAndVault(ctx, i.options, i.dataDir, i.source)
	if err != nil {
		return err
	}
	id, err := enrol(ctx, i.options, i.dataDir, i.target, vault)
	if err != nil {
		return err
	}
	isDone, err := i.target.CheckImport(ctx, id.DiskID)
	if err != nil || isDone {
		return err
	}
	if err := i.openStorage(ctx, vault); err != nil {
		return err
	}
	if err := i.copyImageStore(ctx, vault); err != nil {
		return err
	}
	if err := i.uploadAll(ctx); err != nil {
		return err
	}
	i.mayBeImported = true
	return i.target.Import(ctx, i.source, id.Name, id.DiskID)
}

// undoIdentity makes the directory a single machine's again, unless the next try must come as the same node.
func (i *importer) undoIdentity() error {
	if i.mayBeImported {
		return nil
	}
	return os.RemoveAll(identityFile(i.dataDir))
}

func (i *importer) openStorage(ctx context.Context, vault *secrets.Vault) error {
	local, err := backend.Open(i.dataDir, nil, backend.MicroVMOptions{}, new(gpu.Host)) // It starts no machine.
	if err != nil {
		return err
	}
	i.closers.push(local.Close)
	i.local = local
	machine := host.Meter{DataDir: i.dataDir}

	i.archive, err = openArchive(ctx, i.options, machine, i.source, local)
	if err != nil {
		return err
	}
	i.closers.pushFunc(i.archive.Close)

	i.shared, err = openSharedStore(ctx, i.options, i.target, vault, machine, local)
	if err != nil {
		return err
	}
	i.closers.pushFunc(i.shared.Store.Close)

	i.templates, err = template.Open(ctx, i.source.Templates)
	if err != nil {
		return err
	}
	i.images, err = imagecache.Open(imagecache.Config{
		Needs:  i.imageNeeds,
		Dir:    filepath.Join(i.dataDir, "images"),
		Store:  i.source.Images,
		Remote: i.shared.Store.Images(),
		Log:    i.options.Log,
	})
	if err != nil {
		return err
	}
	i.closers.push(i.images.Close)
	i.shared.Images = i.images
	return nil
}

// imageNeeds implements imagecache.Config.Needs.
func (i *importer) imageNeeds(context.Context) (imagecache.NeedOf, error) {
	needed, isComplete := i.neededImages()
	return func(image string) imagecache.Need {
		if isComplete && !slices.Contains(needed, image) {
			return imagecache.Unneeded
		}
		return imagecache.NeededHere
	}, nil
}

func (i *importer) neededImages() (images []string, isComplete bool) {
	images, isComplete = i.local.Snapshots().ImagesInUse()
	return append(images, i.templates.Images()...), isComplete
}

// copyImageStore copies the images in the machine's image store to the bucket, so that the fleet does not need that store.
func (i *importer) copyImageStore(ctx context.Context, vault *secrets.Vault) (err error) {
	binder := imageStoreBinder{
		location: i.options.ImageStore.Location,
		index:    i.source.ImageStore,
		vault:    vault,
		cache:    i.images,
		needed:   i.neededImages,
		log:      i.options.Log,
	}
	if binder.location == "" {
		return binder.bind(ctx)
	}
	binder.store, err = openImageStore(ctx, i.options, i.source, vault, host.Meter{DataDir: i.dataDir})
	if err != nil {
		return err
	}
	i.closers.pushFunc(binder.store.store.Close)
	if err := binder.bind(ctx); err != nil {
		return err
	}
	recorded, err := i.source.ImageStore.RecordedImages(ctx)
	if err != nil {
		return err
	}
	local, err := i.images.RemoteFiles()
	if err != nil {
		return err
	}
	needed, _ := i.neededImages() // A snapshot that cannot be read fails its own upload.
	i.options.Log.Info("copying the image store to the bucket")
	for _, name := range slices.Concat(recorded, needed, local) {
		if err := binder.store.CopyTo(ctx, i.shared.Store, name); err != nil {
			return fmt.Errorf("copy %s from the image store: %w", name, err)
		}
	}
	return nil
}

func (i *importer) uploadAll(ctx context.Context) error {
	items, err := i.source.Inventory(ctx)
	if err != nil {
		return err
	}
	for index, item := range items {
		i.options.Log.Info(fmt.Sprintf("storing %d of %d: the %s %s", index+1, len(items), item.Kind, item.Name))
		if err := i.upload(ctx, item); err != nil {
			return err
		}
	}
	return nil
}

func (i *importer) upload(ctx context.Context, item database.Item) error {
	switch item.Kind {
	case "image":
		return i.uploadImage(ctx, item)
	case "artifact":
		return i.uploadArtifact(ctx, item)
	}
	return i.uploadSnapshot(ctx, item)
}

func (i *importer) uploadImage(ctx context.Context, item database.Item) error {
	if !i.images.IsHere(imagecache.Record{Image: item.Name}) { // An evicted image is pulled again.
		return nil
	}
	return i.images.Share(ctx, item.Project, item.Name)
}

func (i *importer) uploadArtifact(ctx context.Context, item database.Item) error {
	file, err := os.Open(filepath.Join(i.dataDir, "artifacts", item.Name))
	if err != nil {
		return err
	}
	defer file.Close()
	artifacts := i.shared.Store.Artifacts()
	return artifacts.Put(ctx, item.Project, item.Name, file)
}

func (i *importer) uploadSnapshot(ctx context.Context, item database.Item) error {
	if err := i.archive.Fetch(item.Name); err != nil {
		return err
	}
	return i.shared.Share(ctx, item.Project, item.Name)
}
