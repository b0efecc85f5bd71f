package layer

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/moby/patternmatcher"
	"golang.org/x/sys/unix"

	"ramet/internal/sys/errdefs"
)

// These bound the work for each file of a selection, and the memory of the compiled patterns.
const (
	maxPatterns     = 256
	maxPatternBytes = 64 << 10
)

// Selection is the files that one source of a COPY names, by the rules of BuildKit's copying.
type Selection struct {
	Path string
	// IsPattern gives the wildcards in Path their meaning.
	IsPattern bool
	// Include and Exclude have patterns as a .dockerignore does, for the paths below each match of Path.
	Include, Exclude []string
}

// HasWildcards reports whether the selection's path can match any number of files.
func (s Selection) HasWildcards() bool { return s.IsPattern && hasWildcards(s.Path) }

func hasWildcards(pattern string) bool {
	for i := 0; i < len(pattern); i++ {
		switch pattern[i] {
		case '\\':
			i++
		case '*', '?', '[':
			return true
		}
	}
	return false
}

// Has reports whether a path leads to a file of any type.
func (t *Tree) Has(name string) bool { return t.find(name, followLastLink) != nil }

// Digest returns a hash of some files. It covers their names, contents and attributes, but not their times.
func (t *Tree) Digest(ctx context.Context, selection Selection) (string, error) {
	d := &digester{tree: t, sum: sha256.New(), numbers: make(map[*node]int)}
	var err error
	if d.include, err = newMatcher(selection.Include); err != nil {
		return "", err
	}
	if d.exclude, err = newMatcher(selection.Exclude); err != nil {
		return "", err
	}
	if selection.HasWildcards() {
		dir, pattern := splitAtWildcard(selection.Path)
		err = d.addMatches(ctx, t.find(dir, followLastLink), dir, "", pattern)
	} else {
		err = d.addSource(ctx, selection.Path)
	}
	return hex.EncodeToString(d.sum.Sum(nil)), err
}

// newMatcher returns nil if there are no patterns.
func newMatcher(patterns []string) (*patternmatcher.PatternMatcher, error) {
	if len(patterns) == 0 {
		return nil, nil
	}
	if len(patterns) > maxPatterns {
		return nil, errdefs.New(errdefs.Invalid, "it has more than %d patterns", maxPatterns)
	}
	if len(strings.Join(patterns, "")) > maxPatternBytes {
		return nil, errdefs.New(errdefs.Invalid, "its patterns take more than %d KiB", maxPatternBytes>>10)
	}
	matcher, err := patternmatcher.New(patterns)
	if err != nil {
		return nil, errdefs.New(errdefs.Invalid, "%.300s", err)
	}
	return matcher, nil
}

// splitAtWildcard returns the directory above the first component with a wildcard, and the rest of the path.
func splitAtWildcard(name string) (dir, pattern string) {
	parts := strings.Split(path.Join("/", name), "/")
	first := slices.IndexFunc(parts, hasWildcards)
	if first < 0 { // A ".." has taken the wildcard away.
		first = len(parts) - 1
	}
	return path.Join("/", path.Join(parts[:first]...)), path.Join(parts[first:]...)
}

type digester struct {
	tree             *Tree
	sum              hash.Hash
	include, exclude *patternmatcher.PatternMatcher
	// numbers counts the files in the order in which they were met, so that hard links show.
	numbers map[*node]int
	// visits bounds the work, since many links can lead to one large directory.
	visits int
}

func (d *digester) visit(ctx context.Context) error {
	d.visits++
	if d.visits > 4*MaxEntries {
		return errdefs.New(errdefs.TooLarge, "it names too many files")
	}
	return context.Cause(ctx)
}

// addMatches adds the files below a directory whose paths from top match a pattern. It follows no links on the way.
func (d *digester) addMatches(ctx context.Context, dir *node, top, dirName, pattern string) error {
	if !dir.isDir() {
		return nil
	}
	for _, base := range dir.names() {
		err := d.visit(ctx)
		if err != nil {
			return err
		}
		name := path.Join(dirName, base)
		if isMatch, _ := path.Match(pattern, name); isMatch { // A malformed pattern matches nothing.
			err = d.addSource(ctx, path.Join(top, name))
		} else {
			err = d.addMatches(ctx, dir.children[base], top, name, pattern)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// addSource adds what a path leads to, and the link itself if the path ends in one.
func (d *digester) addSource(ctx context.Context, name string) error {
	itself := d.tree.find(name, keepLastLink)
	if itself != nil && itself.is(unix.S_IFLNK) {
		if err := d.addNode(itself, name); err != nil {
			return err
		}
	}
	n := d.tree.find(name, followLastLink)
	if n == nil {
		return nil
	}
	if _, err := d.addChildren(ctx, n, "", matches{}); err != nil {
		return err
	}
	return d.addNode(n, name)
}

// matches is what the patterns have said of a directory.
type matches struct{ include, exclude patternmatcher.MatchInfo }

// addChildren adds a directory after its content, since one that is not selected itself counts only if something in it is.
func (d *digester) addChildren(ctx context.Context, dir *node, dirName string, parent matches) (hasAdded bool, _ error) {
	for _, base := range dir.names() {
		if err := d.visit(ctx); err != nil {
			return false, err
		}
		child := dir.children[base]
		name := path.Join(dirName, base)
		isSelected, own, err := d.match(name, parent)
		if err != nil {
			return false, errdefs.New(errdefs.Invalid, "%.300s", err)
		}
		holdsSelected, err := d.addChildren(ctx, child, name, own)
		if err != nil {
			return false, err
		}
		if !isSelected && !holdsSelected {
			continue
		}
		if err := d.addNode(child, name); err != nil {
			return false, err
		}
		hasAdded = true
	}
	return hasAdded, nil
}

func (d *digester) match(name string, parent matches) (isSelected bool, own matches, err error) {
	isIncluded, isExcluded := true, false
	if d.include != nil {
		isIncluded, own.include, err = d.include.MatchesUsingParentResults(name, parent.include)
		if err != nil {
			return false, own, err
		}
	}
	if d.exclude != nil {
		isExcluded, own.exclude, err = d.exclude.MatchesUsingParentResults(name, parent.exclude)
	}
	return isIncluded && !isExcluded, own, err
}

func (d *digester) addNode(n *node, name string) error {
	if number, isKnown := d.numbers[n]; isKnown {
		_, _ = fmt.Fprintf(d.sum, "%q is %d\n", name, number)
		return nil
	}
	d.numbers[n] = len(d.numbers)
	inode := n.Inode
	if n.is(unix.S_IFREG) && inode.Sum == nil { // The index of a built-in image has no sums.
		content := sha256.New()
		if _, err := io.Copy(content, d.tree.open(n)); err != nil {
			return err
		}
		inode.Sum = content.Sum(nil)
	}
	inode.ModifiedNS = 0
	inode.Offset = 0
	_, _ = fmt.Fprintf(d.sum, "%q %#v\n", name, inode)
	return nil
}
