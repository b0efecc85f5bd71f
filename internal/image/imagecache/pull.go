package imagecache

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
	"sync/atomic"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"

	"ramet/internal/guest"
	"ramet/internal/image/builtin"
	"ramet/internal/image/layer"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// Record says what a reference stood for when it was last pulled. It outlasts the image's eviction.
type Record struct {
	Project   string         `json:"project"`
	Reference string         `json:"reference"`
	Digest    string         `json:"digest"`
	Image     string         `json:"image"`
	Defaults  guest.Defaults `json:"defaults"`
	Layers    int            `json:"layers"`
	// Bytes is its unpacked size, with what it shares.
	Bytes    int64     `json:"bytes"`
	PulledAt time.Time `json:"pulled_at"`
}

// Store keeps records. A write that has returned survives a power cut.
type Store interface {
	PutImage(ctx context.Context, record Record) error
	DeleteImage(ctx context.Context, project, reference string) (found bool, err error)
	// Images are in the order of their references.
	Images(ctx context.Context, project, from string, limit int) ([]Record, error)
}

// Progress says how far one layer of a pull has come.
type Progress struct {
	Layer, Layers int
	Bytes, Total  int64
	// Done is set at its end, and Cached if it was here already.
	Done, Cached bool
}

const (
	pullTimeout    = 2 * time.Hour
	maxConfigBytes = 8 << 20
)

func (l *Library) record(ctx context.Context, project, reference string) (Record, bool, error) {
	found, err := l.config.Store.Images(ctx, project, reference, 1)
	if len(found) == 0 || found[0].Reference != reference {
		return Record{}, false, err
	}
	return found[0], true, nil
}

// Get returns an image, and pulls it unless it is here. refresh asks its source again what
// a tag stands for. The pull goes on if the caller gives up. watch may be nil.
func (d *Desk) Get(ctx context.Context, reference string, access sandbox.Access, refresh bool, watch func(Progress)) (Record, error) {
	reference, err := canonical(reference)
	if err != nil {
		return Record{}, err
	} else if isLocal(reference) && !access.Admin {
		return Record{}, &errdefs.Error{Code: errdefs.PermissionDenied, Field: "image", Message: "image: only an admin key can name a path on the server"}
	}
	record, found, err := d.record(ctx, d.project, reference)
	if refresh {
		record, found = Record{}, false
	} else if found {
		_, err = d.Bring(ctx, record.Image)
	}
	// Under a tight budget, another pull may evict it before it is pinned.
	for tries := 0; err == nil && (!found || !d.Use(record.Image)); tries++ {
		if tries == 3 {
			return Record{}, errdefs.New(errdefs.Unavailable, "the image was evicted as soon as it was pulled; the server needs a larger --image-mib")
		}
		digest := record.Digest
		record, err = d.pulls.Do(ctx, fmt.Sprintf("%q %q %q %v", d.project, reference, digest, access), watch, func(ctx context.Context, tell func(Progress)) (Record, error) {
			return d.Desk(d.project).pull(ctx, reference, digest, access, tell)
		})
		found = true
	}
	return record, err
}

// pull closes the desk.
func (d *Desk) pull(ctx context.Context, reference, digest string, access sandbox.Access, tell func(Progress)) (record Record, err error) {
	ctx, cancel := context.WithTimeout(ctx, pullTimeout)
	defer cancel()
	var layers []string
	defer func() {
		if err == nil {
			d.Close()
		} else if d.Abandon(layers...); ctx.Err() == nil {
			err = explain(reference, err)
		}
	}()
	source, done, err := d.open(ctx, d.project, reference, digest, access)
	if err != nil {
		return record, err
	}
	defer done()
	if !strings.HasPrefix(reference, archivePrefix) { // An archive has no manifest, and making one would compress all of it.
		if manifest, err := source.Manifest(); err != nil {
			return record, err
		} else if manifest.Config.Size <= 0 || manifest.Config.Size > maxConfigBytes {
			return record, errdefs.New(errdefs.TooLarge, "an image's configuration may take up to %d MiB", maxConfigBytes>>20)
		}
	}
	identify := source.Digest
	if isLocal(reference) {
		identify = source.ConfigName
	}
	id, err := identify()
	if err != nil {
		return record, err
	} else if digest != "" && digest != id.String() {
		return record, errdefs.New(errdefs.Conflict, "it was evicted, and its source has changed since; pull it to take the new one")
	}
	config, err := source.ConfigFile()
	if err != nil {
		return record, err
	} else if cmp.Or(config.OS, platform.OS) != platform.OS || cmp.Or(config.Architecture, platform.Architecture) != platform.Architecture {
		return record, fmt.Errorf("it is for %.20s/%.20s, and this host is %s", config.OS, config.Architecture, platform)
	} else if len(config.RootFS.DiffIDs) > layer.MaxLayers {
		return record, errdefs.New(errdefs.TooLarge, "an image may have up to %d layers", layer.MaxLayers)
	}
	for _, id := range config.RootFS.DiffIDs {
		layers = append(layers, d.nameOf(id.Hex))
	}
	record = Record{Project: d.project, Reference: reference, Digest: id.String(), Defaults: defaultsOf(config.Config), Layers: len(layers), PulledAt: time.Now().UTC()}
	if err := sandbox.CheckDefaults(record.Defaults); err != nil {
		return record, err
	} else if err := d.fetchAll(ctx, source, config.RootFS.DiffIDs, !isLocal(reference), tell); err != nil {
		return record, err
	}
	if record.Image, err = d.Assemble(ctx, layers); err != nil {
		return record, err
	}
	record.Bytes = d.BytesOf(layers)
	if err := d.Share(ctx, d.project, record.Image); err != nil {
		return record, err
	}
	return record, d.config.Store.PutImage(ctx, record)
}

// BytesOf returns the size of some layers' data.
func (l *Library) BytesOf(layers []string) (total int64) {
	for _, name := range layers {
		if info, err := os.Stat(l.Path(builtin.DataFile(name))); err == nil {
			total += info.Size()
		}
	}
	return total
}

func defaultsOf(config v1.Config) guest.Defaults {
	defaults := guest.Defaults{User: cmp.Or(config.User, "root"), Dir: path.Join("/", config.WorkingDir), Env: make(map[string]string)}
	for _, setting := range config.Env {
		if name, value, _ := strings.Cut(setting, "="); name != "" {
			defaults.Env[name] = value
		}
	}
	return defaults
}

func (d *Desk) fetchAll(ctx context.Context, source v1.Image, ids []v1.Hash, sized bool, tell func(Progress)) error {
	blobs, err := source.Layers()
	if err != nil {
		return err
	} else if len(blobs) != len(ids) {
		return fmt.Errorf("its manifest has %d layers, and its configuration %d", len(blobs), len(ids))
	}
	var fetching errgroup.Group
	fetching.SetLimit(3)
	var failed atomic.Bool
	for i, blob := range blobs {
		fetching.Go(func() (err error) {
			progress := Progress{Layer: i + 1, Layers: len(blobs), Cached: true}
			// If the pull that it shares fails, it has its own try, with its own source.
			for own := false; !own && !failed.Load() && !d.Use(d.nameOf(ids[i].Hex)+builtin.IndexExtension); {
				if progress.Cached = false; sized {
					progress.Total, _ = blob.Size()
				}
				_, err = d.fetches.Do(context.WithoutCancel(ctx), d.nameOf(ids[i].Hex), func(bytes int64) {
					progress.Bytes = bytes
					tell(progress)
				}, func(_ context.Context, count func(int64)) (struct{}, error) {
					own = true
					return struct{}{}, d.fetch(ctx, blob, ids[i], sized, count)
				})
				if !own {
					err = nil
				}
			}
			if err != nil {
				failed.Store(true)
				return fmt.Errorf("layer %d: %w", i+1, err)
			} else if progress.Done = true; !failed.Load() {
				tell(progress)
			}
			return nil
		})
	}
	return fetching.Wait()
}

func (d *Desk) fetch(ctx context.Context, blob v1.Layer, id v1.Hash, compressed bool, count func(int64)) error {
	open := blob.Uncompressed // An archive would compress its layers first.
	if compressed {
		open = blob.Compressed
	}
	if id.Algorithm != "sha256" {
		return fmt.Errorf("its digest is by %s, and only sha256 is known", id.Algorithm)
	}
	data := &counted{open: open, tell: count}
	_, err := d.Unpack(ctx, data, id.Hex)
	if data.opened != nil {
		_ = data.opened.Close() // It was only read.
	}
	return err
}

// counted opens its source once it is read, tells how far it has come now and then, and gives up on one that stalls.
type counted struct {
	open   func() (io.ReadCloser, error)
	opened io.ReadCloser
	tell   func(int64)
	bytes  int64
	toldAt time.Time
}

func (c *counted) Read(p []byte) (int, error) {
	if c.opened == nil {
		opened, err := c.open()
		if err != nil {
			return 0, err
		}
		c.opened = opened
	}
	stalled := time.AfterFunc(2*time.Minute, func() { _ = c.opened.Close() })
	n, err := c.opened.Read(p)
	stalled.Stop()
	if c.bytes += int64(n); time.Since(c.toldAt) > 500*time.Millisecond || err != nil {
		c.toldAt = time.Now()
		c.tell(c.bytes)
	}
	return n, err
}

// List returns a page of a project's images.
func (l *Library) List(ctx context.Context, project, after string, limit int) ([]Record, error) {
	return l.config.Store.Images(ctx, project, after+"\x01", limit)
}

// IsHere reports whether an image is on the disk.
func (l *Library) IsHere(record Record) bool { return l.has(record.Image) }

// Forget removes a reference, and its image unless something needs that.
func (l *Library) Forget(ctx context.Context, project, reference string) error {
	reference, err := canonical(reference)
	if err != nil {
		return err
	}
	record, found, err := l.record(ctx, project, reference)
	if found {
		found, err = l.config.Store.DeleteImage(context.WithoutCancel(ctx), project, reference)
	}
	if err != nil {
		return err
	} else if !found {
		return errdefs.New(errdefs.NotFound, "the project has no image %.200q", reference)
	}
	l.config.Relieve(l.Path(record.Image))
	l.Discard(record.Image)
	return nil
}
