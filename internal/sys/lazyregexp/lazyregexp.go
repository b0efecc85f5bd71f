// Package lazyregexp compiles a pattern when it is first used. A repetition such as {0,999} takes a millisecond
// to compile, which every start of the CLI and of the server's helpers would otherwise pay.
package lazyregexp

import (
	"regexp"
	"sync"
)

// Regexp is a pattern that may not have been compiled yet.
type Regexp struct{ compiled func() *regexp.Regexp }

// New returns a Regexp whose first use panics if the pattern is wrong.
func New(pattern string) Regexp {
	return Regexp{compiled: sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })}
}

// MatchString reports whether a text has a match.
func (r Regexp) MatchString(text string) bool { return r.compiled().MatchString(text) }
