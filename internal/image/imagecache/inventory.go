package imagecache

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"ramet/internal/image/builtin"
)

// inventory is the content of the directory at a moment when nothing can be pinned. Only an inventory removes files.
type inventory struct {
	cache *Cache
	files fileGroups
	bytes int64
	// partsOf has the layers and the base table of each image.
	partsOf map[string][]string
	// users counts the images that have each layer or base table.
	users map[string]int

	// needed is nil until findNeeded has run. From then on, dirLock holds the directory's lock.
	needed  map[string]bool
	dirLock *os.File
}

// withInventory freezes the pins before it looks at the directory. Work that has released a pin has by then recorded what it needs.
func (c *Cache) withInventory(work func(*inventory)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	inv, err := c.takeInventory()
	if err != nil {
		c.config.Log.Error("no image can be removed", "error", err)
		return
	}
	work(inv)
	if inv.dirLock != nil {
		_ = inv.dirLock.Close()
	}
}

func (c *Cache) takeInventory() (*inventory, error) {
	inv := &inventory{cache: c, files: c.scan(), partsOf: make(map[string][]string), users: make(map[string]int)}
	for name, files := range inv.files {
		inv.bytes += diskBytes(files)
		if !c.exists(name + builtin.Extension) {
			continue
		}
		parts, err := builtin.PartsOf(c.Path(name + builtin.Extension))
		if err != nil {
			return nil, err
		}
		inv.partsOf[name] = append(parts.Layers, parts.Base)
		for _, part := range inv.partsOf[name] {
			inv.users[part]++
		}
	}
	return inv, nil
}

// isNeeded reports whether a name is an image that a sentry, a template or a snapshot uses.
// It finds that out only once an image is at stake, since the search takes time and holds up resumes.
func (inv *inventory) isNeeded(name string) bool {
	if inv.partsOf[name] == nil {
		return false
	}
	if inv.needed == nil {
		inv.findNeeded()
	}
	return inv.needed[name]
}

func (inv *inventory) findNeeded() {
	lockErr := inv.lockDirectory()
	inv.needed = make(map[string]bool)
	for image := range inv.partsOf {
		inv.needed[image] = inv.isOpen(image)
	}
	// The records are read after the locks, since a snapshot is recorded before its sentry releases the image.
	images, isComplete := inv.cache.config.Needed()
	if !isComplete || lockErr != nil {
		inv.cache.config.Log.Error("no image can be removed while a snapshot's description cannot be read", "error", lockErr)
		images = slices.Collect(maps.Keys(inv.partsOf))
	}
	for _, image := range images {
		inv.needed[strings.TrimSuffix(image, builtin.Extension)] = true
	}
}

// lockDirectory keeps the back end from opening an image that is closed now.
func (inv *inventory) lockDirectory() error {
	dir, err := os.Open(inv.cache.config.Dir)
	if err != nil {
		return err
	}
	inv.dirLock = dir
	return unix.Flock(int(dir.Fd()), unix.LOCK_EX)
}

// isOpen reports whether a sentry has locked an image. In case of doubt it has.
func (inv *inventory) isOpen(image string) bool {
	file, err := os.Open(inv.cache.Path(image + builtin.Extension))
	if err != nil {
		return true
	}
	defer file.Close()
	err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	return err != nil
}

func (inv *inventory) isStep(name string) bool {
	files := inv.files[name]
	return len(files) == 1 && filepath.Ext(files[0].Name()) == stepExtension
}

func (inv *inventory) isInUse(name string) bool {
	return inv.cache.pins[name] > 0 || inv.users[name] > 0 || inv.isNeeded(name)
}

// removalOrder begins with the files that make an image or a layer complete, so that a crash leaves nothing that looks usable.
var removalOrder = []string{
	builtin.Extension, builtin.IndexExtension, builtin.TableExtension, builtin.PartsExtension, builtin.DataExtension, stepExtension,
}

// remove takes away an image or a layer unless it is in use. With an image go the layers that only that image had.
func (inv *inventory) remove(name string) {
	files := inv.files[name]
	if files == nil || inv.isInUse(name) || isPartial(files[0].Name()) {
		return
	}
	for _, extension := range removalOrder {
		_ = os.Remove(inv.cache.Path(name + extension)) // A name has only some of the extensions.
	}
	delete(inv.files, name)
	inv.bytes -= diskBytes(files)
	for _, part := range inv.partsOf[name] {
		inv.users[part]--
		inv.remove(part)
	}
}
