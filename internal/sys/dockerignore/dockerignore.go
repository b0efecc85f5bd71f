// Package dockerignore reads the file that names what a build must leave out of its context.
package dockerignore

import (
	"fmt"
	"io"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"
)

// Name is the file's name, at the top of a context.
const Name = ".dockerignore"

// These bound the time that matching one path can take.
const (
	maxBytes    = 256 << 10
	maxPatterns = 2000
)

// Patterns are the lines of one file. They are not safe for concurrent use.
type Patterns struct {
	matcher *patternmatcher.PatternMatcher
}

// Read parses a file. An empty one ignores nothing.
func Read(file io.Reader) (Patterns, error) {
	limited := &io.LimitedReader{R: file, N: maxBytes + 1}
	lines, err := ignorefile.ReadAll(limited)
	if err != nil {
		return Patterns{}, fmt.Errorf("%s: %w", Name, err)
	}
	if limited.N == 0 || len(lines) > maxPatterns {
		return Patterns{}, fmt.Errorf("%s may have up to %d patterns and %d KiB", Name, maxPatterns, maxBytes>>10)
	}
	for _, line := range lines {
		if err := check(line); err != nil {
			return Patterns{}, fmt.Errorf("%s: %.200q: %w", Name, line, err)
		}
	}
	matcher, err := patternmatcher.New(lines)
	return Patterns{matcher: matcher}, err
}

// check tries a pattern out, since the library compiles each only at its first use, and then matches nothing if that fails.
func check(pattern string) error {
	_, err := patternmatcher.MatchesOrParentMatches("file", []string{"**", pattern})
	if err != nil {
		return err
	}
	_, err = patternmatcher.MatchesOrParentMatches("file", []string{pattern})
	return err
}

// Wanted says whether a relative path stays, and whether anything below it may.
// An exception among the patterns can bring back a file below a directory that is ignored.
func (p Patterns) Wanted(name string) (itself, below bool) {
	ignored, _ := p.matcher.MatchesOrParentMatches(name) // The patterns have been checked.
	return !ignored, !ignored || p.matcher.Exclusions()
}
