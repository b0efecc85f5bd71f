package imagecache

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/image/builtin"
	"ramet/internal/image/layer"
	"ramet/internal/project/fairshare"
)

// fileBytes is the size of each file in a test's layers.
const fileBytes = 128 << 10

// byteOf returns what fills the file with a number.
func byteOf(file int) byte { return byte(file + 1) }

func layerNameOf(project string, files []int) string {
	return fmt.Sprintf("%s%x", builtin.Scope(project), sha256.Sum256(fmt.Append(nil, files)))
}

// storeLayer does what Unpack does, without the jailed process, which needs root.
func storeLayer(p *PinSet, files []int) (string, error) {
	name := layerNameOf(p.project, files)
	if p.Use(name + builtin.IndexExtension) {
		return name, nil
	}
	index, err := storeMap(p, name, files)
	if err != nil {
		return "", err
	}
	return name, p.writeBytes(name+builtin.IndexExtension, index)
}

// storeMap returns the index that would complete the layer.
func storeMap(p *PinSet, name string, files []int) ([]byte, error) {
	writer, err := p.cache.contents.of(name).NewWriter()
	if err != nil {
		return nil, err
	}
	defer writer.Close()
	index := bytes.NewBufferString("ramet layer index 1\n")
	encoder := gob.NewEncoder(index)
	for i, file := range files {
		sum, err := writer.Add(fileBytes, bytes.NewReader(bytes.Repeat([]byte{byteOf(file)}, fileBytes)))
		if err != nil {
			return nil, err
		}
		inode := layer.Inode{Mode: unix.S_IFREG, Size: fileBytes, Offset: int64(i) * fileBytes, Sum: sum[:]}
		if err := encoder.Encode(layer.Entry{Path: fmt.Sprint("/", file), Inode: inode}); err != nil {
			return nil, err
		}
	}
	return index.Bytes(), p.commitMap(writer, name)
}

// storeImage takes the files of each layer.
func storeImage(p *PinSet, layers ...[]int) (string, error) {
	var names []string
	for _, files := range layers {
		name, err := storeLayer(p, files)
		if err != nil {
			return "", err
		}
		names = append(names, name)
	}
	return p.Assemble(context.Background(), names)
}

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// host is a cache together with all that its server would know. It is also the cache's object store.
type host struct {
	Standalone
	t         failer
	dir       string
	budgetMiB int
	cache     *Cache

	mu      sync.Mutex
	needs   map[string]Need
	inStore map[string]bool
	// running has a locked file for each image that a sentry has open.
	running map[string]*os.File
}

// newHost works in memory if it can, since each image takes a dozen syncs. The caller closes the host.
func newHost(t failer, budgetMiB int) *host {
	dir, err := os.MkdirTemp("/dev/shm", "ramet-images-")
	if err != nil {
		dir, err = os.MkdirTemp("", "ramet-images-")
	}
	must(t, err)
	h := &host{t: t, dir: dir, budgetMiB: budgetMiB, needs: make(map[string]Need), inStore: make(map[string]bool), running: make(map[string]*os.File)}
	h.start()
	return h
}

// start returns once the cache has removed what a crash has left.
func (h *host) start() {
	var err error
	h.cache, err = Open(Config{
		Options: Options{BudgetMiB: h.budgetMiB, MaxImageMiB: 100},
		Dir:     h.dir,
		Disk:    fairshare.NewDisk(func() int64 { return 1 << 40 }),
		Remote:  h,
		Needs:   func(context.Context) (NeedOf, error) { return h.needOf, nil },
		Relieve: func(string) {},
		Log:     slog.New(slog.DiscardHandler),
	})
	must(h.t, err)
	h.cache.loading.Wait()
}

func (h *host) restart() {
	must(h.t, h.cache.Close())
	h.start()
}

func (h *host) close() {
	for image := range h.running {
		h.stop(image)
	}
	must(h.t, errors.Join(h.cache.Close(), os.RemoveAll(h.dir)))
}

func (h *host) needOf(image string) Need {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.needs[image]
}

func (h *host) setNeed(image string, need Need) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.needs[image] = need
}

func (h *host) Stored(_ context.Context, names []string) ([]string, error) {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !h.inStore[name] }), nil
}

func (h *host) Hold(ctx context.Context, names []string) ([]string, error) {
	return h.Stored(ctx, names)
}

// pull stores an image, and releases it.
func (h *host) pull(project string, layers ...[]int) string {
	h.t.Helper()
	pins := h.cache.NewPinSet(project)
	defer pins.Close()
	image, err := storeImage(pins, layers...)
	must(h.t, err)
	return image
}

// run locks an image as a sentry does.
func (h *host) run(image string) {
	file, err := os.Open(h.cache.Path(image))
	must(h.t, err)
	must(h.t, unix.Flock(int(file.Fd()), unix.LOCK_SH))
	h.running[image] = file
}

func (h *host) stop(image string) {
	must(h.t, h.running[image].Close())
	delete(h.running, image)
}

func (h *host) survey(project string) *Survey {
	h.t.Helper()
	inUse := make(map[string]bool)
	for image := range maps.Keys(h.running) {
		inUse[image] = true
	}
	needs := maps.Clone(h.needs)
	groupOf := func(image string) Group {
		if needs[image] != Unneeded {
			return TemplateImages
		}
		return PulledImages
	}
	s, err := h.cache.Survey(context.Background(), SurveyOptions{Project: project, UsedBefore: time.Now(), GroupOf: groupOf, InUse: inUse})
	must(h.t, err)
	return s
}

func (h *host) prune(project string) *Survey {
	h.t.Helper()
	s := h.survey(project)
	must(h.t, h.cache.Prune(context.Background(), s))
	return s
}

// du measures the files that match a pattern, without the cache's help.
func (h *host) du(pattern string) (total int64) {
	paths, err := filepath.Glob(filepath.Join(h.dir, pattern))
	must(h.t, err)
	for _, path := range paths {
		info, err := os.Lstat(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		must(h.t, err)
		total += diskBytes(info)
	}
	return total
}

// checkLayer reads the end of each of a layer's files.
func checkLayer(c *Cache, name string, files []int) error {
	if !c.exists(name + builtin.IndexExtension) {
		return fmt.Errorf("the layer %v has lost its index", files)
	}
	data, err := c.OpenData(name)
	if err != nil {
		return err
	}
	defer data.Close()
	for i, file := range files {
		var last [1]byte
		if _, err := data.ReadAt(last[:], int64(i+1)*fileBytes-1); err != nil {
			return err
		}
		if last[0] != byteOf(file) {
			return fmt.Errorf("the layer %v has lost the content of file %d", files, file)
		}
	}
	return nil
}

// checkImage fails unless an image has all its parts.
func checkImage(c *Cache, image string, layers ...[]int) error {
	parts, err := builtin.PartsOf(c.Path(image))
	if err != nil {
		return err
	}
	for _, file := range []string{image, withoutExtension(image) + builtin.TableExtension, parts.Base + builtin.TableExtension} {
		if !c.exists(file) {
			return fmt.Errorf("the image %v has lost %s", layers, file)
		}
	}
	for i, name := range parts.Layers {
		if err := checkLayer(c, name, layers[i]); err != nil {
			return err
		}
	}
	return nil
}
