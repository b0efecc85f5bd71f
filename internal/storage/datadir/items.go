package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// Item is one thing that is set aside.
type Item struct {
	Batch string `json:"batch"`
	// Kind is the folder that it came from, or Machines.
	Kind string `json:"kind"`
	Name string `json:"name"`
	Path string `json:"path"`
}

func (a Aside) itemsOf(batch string) (items []Item) {
	for _, kind := range []string{Volumes, Snapshots, Artifacts, Machines} {
		for _, name := range namesIn(a.Path(batch, kind)) {
			items = append(items, Item{Batch: batch, Kind: kind, Name: name, Path: a.Path(batch, kind, name)})
		}
	}
	return items
}

// Items lists all that is set aside, the oldest batch first.
func (a Aside) Items() ([]Item, error) {
	batches, err := os.ReadDir(a.Path())
	if errors.Is(err, fs.ErrNotExist) {
		_, err = os.Stat(a.dataDir)
	}
	var items []Item
	for _, batch := range batches {
		items = append(items, a.itemsOf(batch.Name())...)
	}
	return items, err
}

// Bytes returns an item's disk space, including the files that it shares with others.
func (i Item) Bytes() (total int64) {
	_ = filepath.Walk(i.Path, func(_ string, info fs.FileInfo, err error) error { // What cannot be read is not counted.
		if err == nil {
			total += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return nil
	})
	return total
}

// Free deletes a batch or an item, by its name. A server ends a machine within a second, or at its next start.
func (a Aside) Free(name string) error {
	items, err := a.Items()
	if err != nil {
		return err
	}
	items = slices.DeleteFunc(items, func(item Item) bool { return item.Batch != name && item.Name != name })
	if len(items) == 0 {
		return fmt.Errorf("%s has no batch or item %.70q; ramet set-aside ls lists them", a.Path(), name)
	}
	for _, item := range items {
		if err := os.RemoveAll(item.Path); err != nil {
			return err
		}
	}
	for _, item := range items {
		if len(a.itemsOf(item.Batch)) == 0 {
			err = errors.Join(err, os.RemoveAll(a.Path(item.Batch)))
		}
	}
	return err
}
