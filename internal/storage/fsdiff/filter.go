package fsdiff

import (
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"ramet/internal/sys/errdefs"
)

// Filter selects paths by patterns. One that matches a directory takes in all below it.
type Filter struct {
	// With no Paths, all but the Excluded are selected.
	Paths, Excluded []string
}

// MaxPatterns bounds each of a filter's lists.
const MaxPatterns = 100

// Check refuses a pattern that could match nothing, or could take long to.
func (f Filter) Check() error {
	for field, patterns := range map[string][]string{"paths": f.Paths, "exclude": f.Excluded} {
		if len(patterns) > MaxPatterns {
			return errdefs.Field(field, "has more than %d patterns", MaxPatterns)
		}
		for _, pattern := range patterns {
			switch {
			case len(pattern) > MaxPathBytes || strings.Count(pattern, "**") > 2 || strings.Count(pattern, "{") > 2 || !doublestar.ValidatePattern(pattern):
				return errdefs.Field(field, "%.200q is not a pattern with at most two ** and two {}", pattern)
			case !strings.HasPrefix(pattern, "/") && !strings.HasPrefix(pattern, "**/"):
				return errdefs.Field(field, "%.200q must begin with / or **/", pattern)
			}
		}
	}
	return nil
}

// Has reports whether the filter selects a clean, absolute path.
func (f Filter) Has(name string) bool { return f.has(name, anyDir) }

func anyDir(string) bool { return true }

// has is Has, but a pattern of Paths takes in what is below a directory only if mayWiden accepts that directory.
func (f Filter) has(name string, mayWiden func(dir string) bool) bool {
	isIncluded := len(f.Paths) == 0 || matches(f.Paths, name, mayWiden)
	return isIncluded && !matches(f.Excluded, name, anyDir)
}

func (f Filter) selectsAll() bool { return len(f.Paths) == 0 && len(f.Excluded) == 0 }

func matches(patterns []string, name string, mayWiden func(dir string) bool) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return matchesAtOrAbove(pattern, name, mayWiden) })
}

func matchesAtOrAbove(pattern, name string, mayWiden func(dir string) bool) bool {
	if strings.HasSuffix(pattern, "/") {
		pattern += "**"
	}
	pattern = path.Join("/", pattern)
	for at := name; ; at = parentOf(at) {
		if doublestar.MatchUnvalidated(pattern, at) && (at == name || mayWiden(at)) {
			return true
		}
		if at == "/" {
			return false
		}
	}
}

// names reports whether one of Paths leads to or through a path, and spells out its last part.
func (f Filter) namesExplicitly(name string) bool {
	for _, pattern := range f.Paths {
		for at := path.Join("/", pattern); at != "/"; at = parentOf(at) {
			if !strings.ContainsAny(path.Base(at), "*?[") && doublestar.MatchUnvalidated(at, name) {
				return true
			}
		}
	}
	return false
}
