package imagecache

import (
	"cmp"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"ramet/internal/image/builtin"
	"ramet/internal/project/fairshare"
)

// scan returns the projects' files, by name without an extension.
func (l *Library) scan() map[string][]fs.FileInfo {
	entries, _ := os.ReadDir(l.config.Dir) // What cannot be listed is left alone.
	all := make(map[string][]fs.FileInfo)
	for _, entry := range entries {
		extension := filepath.Ext(entry.Name())
		if info, err := entry.Info(); err == nil && (!builtin.IsBuiltIn(entry.Name()) || extension == partialExtension) {
			name := strings.TrimSuffix(entry.Name(), extension)
			all[name] = append(all[name], info)
		}
	}
	return all
}

// stock is the directory at a moment when nothing can be pinned.
type stock struct {
	*Library
	files map[string][]fs.FileInfo
	// layers are by image, with its base table, and users counts each layer's images.
	layers map[string][]string
	users  map[string]int
	needed map[string]bool
	bytes  int64
	lock   *os.File
}

func bytesOf(files []fs.FileInfo) (total int64) {
	for _, file := range files {
		total += file.Sys().(*syscall.Stat_t).Blocks * 512
	}
	return total
}

// Bytes returns the disk space of a scope's images, or with none of all.
func (l *Library) Bytes(scope string) (total int64) {
	for name, files := range l.scan() {
		if strings.HasPrefix(name, scope) {
			total += bytesOf(files)
		}
	}
	return total
}

// withStock freezes the pins first: work that has let go of one has by then recorded what it needs.
func (l *Library) withStock(work func(*stock)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := &stock{Library: l, files: l.scan(), layers: make(map[string][]string), users: make(map[string]int)}
	for name, files := range s.files {
		if s.bytes += bytesOf(files); l.has(name + builtin.Extension) {
			parts, err := builtin.PartsOf(l.Path(name + builtin.Extension))
			if err != nil {
				l.config.Log.Error("no image can be removed", "error", err)
				return
			}
			s.layers[name] = append(parts.Layers, parts.Base)
			for _, layer := range s.layers[name] {
				s.users[layer]++
			}
		}
	}
	work(s)
	_ = s.lock.Close() // It may be nil.
}

// isNeeded asks only once an image is at stake, since that takes time and holds up resumes.
func (s *stock) isNeeded(name string) bool {
	if s.layers[name] == nil {
		return false
	} else if s.needed != nil {
		return s.needed[name]
	}
	// With the directory's lock, no image that is closed can be opened.
	var err error
	if s.lock, err = os.Open(s.config.Dir); err == nil {
		err = unix.Flock(int(s.lock.Fd()), unix.LOCK_EX)
	}
	s.needed = make(map[string]bool)
	for each := range s.layers {
		s.needed[each] = s.isOpen(each)
	}
	// After the locks, since a snapshot is kept before its sentry lets go.
	needed, sure := s.config.Needed()
	if !sure || err != nil {
		s.config.Log.Error("no image can be removed while a snapshot's description cannot be read", "error", err)
		needed = slices.Collect(maps.Keys(s.layers))
	}
	for _, each := range needed {
		s.needed[strings.TrimSuffix(each, builtin.Extension)] = true
	}
	return s.needed[name]
}

func (l *Library) isOpen(name string) bool {
	file, err := os.Open(l.Path(name + builtin.Extension))
	if err != nil {
		return true
	}
	defer file.Close()
	return unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil
}

// remove takes away an image or a layer unless it is in use, and with an image the layers that only it had.
func (s *stock) remove(name string) {
	files := s.files[name]
	if files == nil || s.pinned[name] > 0 || s.users[name] > 0 || s.isNeeded(name) || filepath.Ext(files[0].Name()) == partialExtension {
		return
	}
	// What makes it whole goes first.
	for _, extension := range []string{builtin.Extension, builtin.IndexExtension, builtin.TableExtension, builtin.PartsExtension, builtin.DataExtension, stepExtension} {
		_ = os.Remove(s.Path(name + extension)) // It has only some.
	}
	delete(s.files, name)
	s.bytes -= bytesOf(files)
	for _, layer := range s.layers[name] {
		s.users[layer]--
		s.remove(layer)
	}
}

func lastUse(files []fs.FileInfo) (last int64) {
	for _, file := range files {
		last = max(last, file.ModTime().UnixNano())
	}
	return last
}

// byScope adds up each project's files.
func (s *stock) byScope() fairshare.Holders {
	held := make(fairshare.Holders)
	for name, files := range s.files {
		held[scopeOf(name)] += bytesOf(files)
	}
	return held
}

func scopeOf(name string) string {
	scope, _, _ := strings.Cut(name, "-")
	return scope
}

// evict removes the longest unused until the rest is within the budget.
// It begins with the projects that have more than an equal part of that.
func (l *Library) evict() {
	budget := int64(l.config.BudgetMiB) << 20
	for _, before := range []func(){func() {}, func() { l.config.Relieve("") }} {
		if l.Bytes("") <= budget {
			return
		}
		before()
		l.withStock(func(s *stock) {
			names := slices.SortedFunc(maps.Keys(s.files), func(a, b string) int { return cmp.Compare(lastUse(s.files[a]), lastUse(s.files[b])) })
			isStep := func(name string) bool {
				return len(s.files[name]) == 1 && filepath.Ext(s.files[name][0].Name()) == stepExtension
			}
			held := s.byScope()
			for _, name := range names {
				if s.bytes > budget && !isStep(name) && held[scopeOf(name)] > budget/int64(len(held)) {
					before := s.bytes
					s.remove(name)
					held[scopeOf(name)] -= before - s.bytes
				}
			}
			for _, name := range names {
				if s.bytes > budget && !isStep(name) {
					s.remove(name)
				}
			}
			for _, name := range names {
				if isStep(name) && !l.isWhole(name) {
					s.remove(name)
				}
			}
		})
	}
}

// Discard removes images and layers now, but for those that are in use.
func (l *Library) Discard(names ...string) {
	l.withStock(func(s *stock) {
		for _, name := range names {
			s.remove(strings.TrimSuffix(name, builtin.Extension))
		}
	})
}

// Abandon closes a desk, and discards some of what it has touched.
func (d *Desk) Abandon(names ...string) {
	if d.unpin(all); len(names) > 0 {
		d.Discard(names...)
	}
}

// DiscardMade removes the images that this desk has made, but for one. Their layers stay, as its pins hold them.
func (d *Desk) DiscardMade(except string) {
	made := slices.DeleteFunc(d.made, func(name string) bool { return name+builtin.Extension == except })
	d.made = nil
	d.unpin(func(name string) bool { return slices.Contains(made, name) })
	for _, name := range made {
		d.config.Relieve(d.Path(name + builtin.Extension))
	}
	if len(made) > 0 {
		d.Discard(made...)
	}
}
