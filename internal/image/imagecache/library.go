// Package imagecache keeps the projects' images on the disk: it pulls them, stores
// each layer once per project, and evicts what is cold.
//
// A layer is whole once it has its index, and an image once it has its own file. All that
// is in use is pinned, locked by a sentry, or named by a template or a snapshot.
package imagecache

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"ramet/internal/image/builtin"
	"ramet/internal/project/fairshare"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/flight"
	"ramet/internal/sys/hostfile"
	"ramet/internal/sys/jail"
)

// Options are the operator's settings.
type Options struct {
	// BudgetMiB is the disk for all images together, and MaxImageMiB the most that one may unpack to.
	BudgetMiB, MaxImageMiB int
	// Mirrors are each REGISTRY=MIRROR, or a mirror of Docker Hub.
	Mirrors []string
}

// Config is what a Library is made from.
type Config struct {
	Options
	Dir   string
	Store Store
	Disk  *fairshare.Disk
	// Remote is nil on one machine.
	Remote    Remote
	Unpackers jail.Place
	Transport func(project string, trustedHosts ...string) *http.Transport
	// Needed returns the images that must stay. If it is not sure, all do.
	Needed func() (images []string, sure bool)
	// Relieve lets go of the image at a path, or with none of all, if it is held only in case.
	Relieve func(path string)
	Log     *slog.Logger
}

// Library is the directory of images.
type Library struct {
	config  Config
	mirrors map[string]string
	pulls   flight.Group[Progress, Record]
	fetches flight.Group[int64, struct{}]
	// These bound the memory that the work takes. A source may be slow, so each project has its own unpackers.
	merging   chan struct{}
	unpacking sync.Map

	// mu is held to evict, and to pin. Pins are by name without an extension.
	mu     sync.Mutex
	pinned map[string]int
}

const partialExtension = ".partial"

// Open removes what an earlier server left half made.
func Open(config Config) (*Library, error) {
	l := &Library{config: config, pinned: make(map[string]int), merging: make(chan struct{}, 2)}
	var err error
	if l.mirrors, err = parseMirrors(config.Mirrors); err != nil {
		return nil, err
	}
	err = os.MkdirAll(config.Dir, 0o700)
	for name, files := range l.scan() {
		for _, file := range files {
			if filepath.Ext(file.Name()) == partialExtension || !l.isWhole(name) {
				err = errors.Join(err, os.Remove(l.Path(file.Name())))
			}
		}
	}
	return l, err
}

// Close ends the pulls in progress.
func (l *Library) Close() error {
	l.pulls.Close()
	l.fetches.Close()
	return nil
}

// Path returns that of a file in the directory.
func (l *Library) Path(name string) string { return filepath.Join(l.config.Dir, name) }

func (l *Library) has(name string) bool {
	_, err := os.Stat(l.Path(name))
	return err == nil
}

func (l *Library) isWhole(name string) bool {
	return l.has(name+builtin.Extension) || l.has(name+builtin.IndexExtension) || l.has(name+stepExtension) ||
		l.has(name+builtin.TableExtension) && !l.has(name+builtin.PartsExtension)
}

// Desk is one piece of work's access to the library. All that it has touched stays on the disk until it is closed.
type Desk struct {
	*Library
	project string

	mu    sync.Mutex
	names []string
	// added is set once it has put something on the disk.
	added bool
	// made are the images that it has assembled.
	made []string
}

// Desk returns one for a project.
func (l *Library) Desk(project string) *Desk { return &Desk{Library: l, project: project} }

func (d *Desk) pin(file string) {
	name := strings.TrimSuffix(file, filepath.Ext(file))
	d.Library.mu.Lock()
	d.pinned[name]++
	d.Library.mu.Unlock()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.names = append(d.names, name)
}

// Use reports whether an image or an index is there, and marks it as used.
func (d *Desk) Use(file string) bool {
	d.pin(file)
	if builtin.IsBuiltIn(file) { // Its time is its cache's too.
		return d.has(file)
	}
	marked := file
	if name, is := strings.CutSuffix(file, builtin.Extension); is {
		marked = name + builtin.PartsExtension // Snapshots take a changed time of the image itself for a change.
	}
	return d.has(file) && os.Chtimes(d.Path(marked), time.Time{}, time.Now()) == nil
}

// Close lets go, and brings the library back within its budget.
func (d *Desk) Close() {
	if d.added {
		d.evict() // First, so that what has just been made is not the first to go.
	}
	d.unpin(all)
}

func all(string) bool { return true }

func (d *Desk) unpin(which func(name string) bool) {
	d.Library.mu.Lock()
	defer d.Library.mu.Unlock()
	for _, name := range d.names {
		if which(name) {
			if d.pinned[name]--; d.pinned[name] == 0 {
				delete(d.pinned, name)
			}
		}
	}
	d.names = slices.DeleteFunc(d.names, which)
}

func (d *Desk) nameOf(hash string) string { return builtin.Scope(d.project) + hash }

func take(ctx context.Context, slots chan struct{}) (free func(), err error) {
	select {
	case slots <- struct{}{}:
		return func() { <-slots }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// draft is a file that gets its name only once it is whole and on the disk.
type draft struct{ *os.File }

// newDraft gives it the project's scope, so that it counts as the project's while it grows.
func (d *Desk) newDraft() (draft, error) {
	file, err := os.CreateTemp(d.config.Dir, d.nameOf("*")+partialExtension)
	return draft{file}, err
}

// publish leaves a file of the same name as it is, since sentries may have that open.
func (d *Desk) publish(file draft, name string) error {
	d.mu.Lock()
	d.added = true
	d.mu.Unlock()
	err := errors.Join(file.Chmod(0o400), file.Sync())
	if err == nil {
		if err = os.Link(file.Name(), d.Path(name)); errors.Is(err, os.ErrExist) {
			err = nil
		}
	}
	return errors.Join(err, hostfile.Sync(d.config.Dir))
}

func (f draft) discard() {
	if f.File != nil {
		_, _ = os.Remove(f.Name()), f.Close() // The next start sweeps what is left.
	}
}

func (d *Desk) write(name string, fill func(io.Writer) error) error {
	file, err := d.newDraft()
	if err != nil {
		return err
	}
	defer file.discard()
	if err := fill(file); err != nil {
		return err
	}
	return d.publish(file, name)
}

// Unpack stores a tar as a layer, and returns its name. Unless digest is empty, the tar must have it.
func (d *Desk) Unpack(ctx context.Context, source io.Reader, digest string) (string, error) {
	slots, _ := d.unpacking.LoadOrStore(d.project, make(chan struct{}, 4))
	free, err := take(ctx, slots.(chan struct{}))
	if err != nil {
		return "", err
	}
	defer free()
	data, dataErr := d.newDraft()
	defer data.discard()
	index, indexErr := d.newDraft()
	defer index.discard()
	if err := errors.Join(dataErr, indexErr); err != nil {
		return "", err
	}
	unpacked, err := d.unpackWithinShare(ctx, source, data.File, index.File)
	if err != nil {
		return "", err
	} else if digest != "" && digest != unpacked.Digest {
		return "", errdefs.New(errdefs.Invalid, "its digest is sha256:%s, not sha256:%s", unpacked.Digest, digest)
	}
	name := d.nameOf(unpacked.Digest)
	if d.Use(name + builtin.IndexExtension) {
		return name, nil
	}
	if err := d.publish(data, name+builtin.DataExtension); err != nil {
		return "", err
	}
	return name, d.publish(index, name+builtin.IndexExtension)
}

// A step's file is a link to the index of the layer that it has made.
const stepExtension = ".step"

// CachedStep returns the layer that a step has made before, if it is still there.
func (d *Desk) CachedStep(key string) (layerName string, found bool) {
	index, err := os.Readlink(d.Path(d.nameOf(key) + stepExtension))
	return strings.TrimSuffix(index, builtin.IndexExtension), err == nil && d.Use(index)
}

// CacheStep replaces what CachedStep returns.
func (d *Desk) CacheStep(key, layerName string) {
	link := d.Path(d.nameOf(key) + stepExtension)
	_, _ = os.Remove(link), os.Symlink(layerName+builtin.IndexExtension, link) // Without it, the step runs again.
}
