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

// Has takes a clean, absolute path.
func (f Filter) Has(name string) bool { return f.has(name, anyDir) }

func anyDir(string) bool { return true }

// has lets a pattern of Paths take in all below a directory only if that is whole.
func (f Filter) has(name string, whole func(dir string) bool) bool {
	return (len(f.Paths) == 0 || matches(f.Paths, name, whole)) && !matches(f.Excluded, name, anyDir)
}

func matches(patterns []string, name string, whole func(string) bool) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		if strings.HasSuffix(pattern, "/") {
			pattern += "**"
		}
		pattern = path.Join("/", pattern)
		for at := name; ; at = parentOf(at) {
			if matched := doublestar.MatchUnvalidated(pattern, at) && (at == name || whole(at)); matched || at == "/" {
				return matched
			}
		}
	})
}
