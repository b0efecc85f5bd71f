package builtin

import (
	"errors"
	"os"
	"path/filepath"
)

// CurrentImages returns the name of each recipe's image, if that has been built.
func CurrentImages() map[string]string {
	images := make(map[string]string)
	for name, recipe := range Recipes {
		if cached := recipe.Cached(); filepath.Ext(cached) == Extension {
			images[name] = filepath.Base(cached)
		}
	}
	return images
}

// RemoveFromCache removes the link that an earlier build's recipe has in the user's cache to an installed image.
// That link would keep the image's disk space from being freed. Other data directories have links of their own.
func RemoveFromCache(installed string) error {
	info, err := os.Stat(installed)
	if err != nil {
		return nil // The image is gone, so no link can be proved to be its own.
	}
	root := filepath.Dir(Base.cache())
	dirs, _ := os.ReadDir(root) // The cache may be missing.
	var failures []error
	for _, each := range dirs {
		dir := filepath.Join(root, each.Name())
		link := filepath.Join(dir, filepath.Base(installed))
		cached, err := os.Lstat(link)
		if err != nil || !os.SameFile(info, cached) || isCurrentCache(dir) {
			continue
		}
		failures = append(failures, os.Remove(link))
		_ = os.Remove(dir) // It stays if it has anything else.
	}
	return errors.Join(failures...)
}

func isCurrentCache(dir string) bool {
	for _, recipe := range Recipes {
		if recipe.cache() == dir {
			return true
		}
	}
	return false
}
