package agent

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/fsnotify/fsnotify"

	"ramet/internal/guest"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/safetar"
)

const maxWatchedDirectories = 8192

var eventNames = []struct {
	op   fsnotify.Op
	name string
}{
	{fsnotify.Create, "create"}, {fsnotify.Write, "write"}, {fsnotify.Chmod, "chmod"}, {fsnotify.Rename, "rename"}, {fsnotify.Remove, "remove"},
}

// watching is one watch in progress.
type watching struct {
	*fileCall
	send func(guest.FileEvent) error
	done <-chan struct{}
	// uploaded is the name that an upload has just lost, and so the next new name is its target.
	uploaded string
}

func (c *fileCall) watch() error {
	w := &watching{
		fileCall: c,
		done:     c.stream.Done(),
		send:     func(event guest.FileEvent) error { return c.stream.SendJSON(guest.TagValue, event) },
	}
	return w.run()
}

// run reports changes until it is done, or the path itself is gone.
func (c *watching) run() error {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return err
	}
	defer watcher.Close()
	if _, err := c.addWatches(watcher, c.Path); err != nil {
		return err
	}
	if err := c.sendEvent("ready", c.Path); err != nil {
		return err
	}
	for {
		select {
		case <-c.done:
			return nil
		case err := <-watcher.Errors:
			if errors.Is(err, fsnotify.ErrEventOverflow) {
				return errdefs.New(errdefs.OutputDropped, "files changed faster than the events were read")
			}
			return err
		case event := <-watcher.Events:
			if err := c.report(watcher, event); err != nil {
				return err
			}
			if event.Name == c.Path && event.Has(fsnotify.Remove|fsnotify.Rename) {
				return nil
			}
		}
	}
}

func (c *watching) report(watcher *fsnotify.Watcher, event fsnotify.Event) error {
	event.Op = c.hideUpload(event)
	var within []string
	if c.Recursive && event.Has(fsnotify.Create) && isDirectory(event.Name) {
		// What was made in the directory before its watch began would otherwise be missed.
		var err error
		within, err = c.addWatches(watcher, event.Name)
		if errdefs.Is(err, errdefs.LimitReached) {
			return err
		}
	}
	for _, kind := range eventNames {
		if !event.Has(kind.op) {
			continue
		}
		if err := c.sendEvent(kind.name, event.Name); err != nil {
			return err
		}
	}
	for _, name := range within {
		if err := c.sendEvent("create", name); err != nil {
			return err
		}
	}
	return nil
}

func isDirectory(name string) bool {
	info, err := os.Lstat(name)
	return err == nil && info.IsDir()
}

// hideUpload makes the rename that ends an upload look like a write in place.
func (c *watching) hideUpload(event fsnotify.Event) fsnotify.Op {
	uploaded := c.uploaded
	c.uploaded = ""
	base := path.Base(event.Name)
	switch {
	case event.Has(fsnotify.Rename) && strings.HasPrefix(base, safetar.StagingPrefix):
		c.uploaded = base
	case event.Has(fsnotify.Create) && strings.HasPrefix(uploaded, safetar.ReplacingPrefix):
		return fsnotify.Write
	case event.Has(fsnotify.Create) && uploaded != "":
		return fsnotify.Create | fsnotify.Write | fsnotify.Chmod
	}
	return event.Op
}

// addWatches watches top and, if asked, the directories under it. It returns all that it saw there.
func (c *watching) addWatches(watcher *fsnotify.Watcher, top string) (within []string, err error) {
	watched := len(watcher.WatchList())
	visit := func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == top+"/" {
			return nil // What has gone or is closed to the user is not watched.
		}
		within = append(within, name)
		if !entry.IsDir() {
			return nil
		}
		if err := watcher.Add(name); err == nil {
			watched++
			return checkWatched(watched)
		}
		return nil
	}
	err = c.do(func() error {
		if err := watcher.Add(top); err != nil {
			return &fs.PathError{Op: "watch", Path: top, Err: err}
		}
		if !c.Recursive {
			return nil
		}
		return filepath.WalkDir(top+"/", visit)
	})
	return within, err
}

func checkWatched(directories int) error {
	if directories > maxWatchedDirectories {
		return errdefs.New(errdefs.LimitReached, "a watch covers at most %d directories", maxWatchedDirectories)
	}
	return nil
}

func (c *watching) sendEvent(kind, name string) error {
	if strings.HasPrefix(path.Base(name), safetar.StagingPrefix) {
		return nil
	}
	event := guest.FileEvent{Type: kind, Path: name, Name: strings.TrimPrefix(strings.TrimPrefix(name, c.Path), "/")}
	if c.Detailed && kind != "remove" && kind != "rename" {
		if info, err := os.Lstat(name); err == nil {
			event.File = new(c.describe(name, info))
		}
	}
	return c.send(event)
}
