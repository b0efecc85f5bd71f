// Package dockerignore reads the file that names what a build must leave out of its context.
package dockerignore

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"strings"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"
)

// Name is the file's name at the top of a context. After a Dockerfile's name, it names the file that replaces that one.
const Name = ".dockerignore"

// These bound the time that matching one path can take.
const (
	maxBytes    = 256 << 10
	maxPatterns = 2000
)

// Patterns are the lines of one file. They are not safe for concurrent use.
type Patterns struct {
	matcher *patternmatcher.PatternMatcher
	// exceptionPrefixes has the text of each exception, up to its first wildcard.
	exceptionPrefixes []string
	// parents has the directories above the path that was matched last, from the top down.
	parents []parent
}

type parent struct {
	name    string
	matches patternmatcher.MatchInfo
}

// Read parses a file. An empty one ignores nothing. An error does not name the file.
func Read(file io.Reader) (*Patterns, error) {
	text, err := io.ReadAll(io.LimitReader(file, maxBytes+1))
	if err != nil {
		return nil, err
	}
	// Windows PowerShell writes UTF-16. Its patterns would match nothing, so the build would copy all that they name.
	if bytes.IndexByte(text, 0) >= 0 {
		return nil, errors.New("it has a zero byte, as UTF-16 does; save it as UTF-8")
	}
	lines, err := ignorefile.ReadAll(bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	if len(text) > maxBytes || len(lines) > maxPatterns {
		return nil, fmt.Errorf("it may have up to %d patterns and %d KiB", maxPatterns, maxBytes>>10)
	}
	for _, line := range lines {
		if err := check(line); err != nil {
			return nil, fmt.Errorf("%.200q: %w", line, err)
		}
	}
	matcher, err := patternmatcher.New(lines)
	if err != nil {
		return nil, err
	}
	return &Patterns{matcher: matcher, exceptionPrefixes: exceptionPrefixesOf(matcher)}, nil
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

func exceptionPrefixesOf(matcher *patternmatcher.PatternMatcher) []string {
	var prefixes []string
	for _, pattern := range matcher.Patterns() {
		if !pattern.Exclusion() {
			continue
		}
		text := filepath.ToSlash(pattern.String())
		if wildcard := strings.IndexAny(text, `*?[]^\`); wildcard >= 0 {
			text = text[:wildcard]
		} else {
			text += "/"
		}
		prefixes = append(prefixes, text)
	}
	return prefixes
}

// Wanted says whether a clean and relative path stays, and whether anything below it may.
// An exception among the patterns can bring back a file below a directory that is ignored.
// It is quickest if the paths come as a walk finds them, each directory before its content.
func (p *Patterns) Wanted(name string) (itself, below bool) {
	if ignored, _ := p.match(name); !ignored {
		return true, true
	}
	return false, p.hasExceptionBelow(name)
}

// match passes each directory's results on to its content, as BuildKit does. Matching a whole path at once
// gives other results: after "**/*.key" and "!certs", it would keep certs/a.key, which BuildKit ignores.
func (p *Patterns) match(name string) (ignored bool, _ patternmatcher.MatchInfo) {
	ignored, matches, _ := p.matcher.MatchesUsingParentResults(name, p.matchesOfDir(path.Dir(name))) // The patterns have been checked.
	return ignored, matches
}

func (p *Patterns) matchesOfDir(dir string) patternmatcher.MatchInfo {
	if dir == "." {
		return patternmatcher.MatchInfo{}
	}
	depth := strings.Count(dir, "/")
	if depth < len(p.parents) && p.parents[depth].name == dir {
		return p.parents[depth].matches
	}
	_, matches := p.match(dir)
	p.parents = append(p.parents[:depth], parent{name: dir, matches: matches})
	return matches
}

func (p *Patterns) hasExceptionBelow(dir string) bool {
	dir += "/"
	for _, prefix := range p.exceptionPrefixes {
		if strings.HasPrefix(prefix, dir) || strings.HasPrefix(dir, prefix) {
			return true
		}
	}
	return false
}
