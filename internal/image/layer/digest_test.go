package layer

import (
	"archive/tar"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestADigestCoversOnlyWhatIsSelected(t *testing.T) {
	files := []tar.Header{
		{Name: "*.txt", Size: 1},
		{Name: "a.txt", Size: 1},
		{Name: "src/main.go", Size: 1},
		{Name: "src/doc/notes.md", Size: 1},
		{Name: "link", Typeflag: tar.TypeSymlink, Linkname: "src/doc"},
	}
	digest := func(selection Selection, changed tar.Header) string {
		tree, _, err := assemble(0, tarOf(append(slices.Clone(files), changed)...))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(tree.Close)
		sum, err := tree.Digest(t.Context(), selection)
		if err != nil {
			t.Fatal(err)
		}
		return sum
	}
	notes := tar.Header{Name: "src/doc/notes.md", Size: 2}
	for name, c := range map[string]struct {
		selection Selection
		change    tar.Header
		counts    bool
	}{
		"content":                   {Selection{Path: "/src"}, notes, true},
		"a mode":                    {Selection{Path: "/a.txt"}, tar.Header{Name: "a.txt", Size: 1, Mode: 0o755}, true},
		"a time":                    {Selection{Path: "/"}, tar.Header{Name: "a.txt", Size: 1, ModTime: time.Unix(9, 0)}, false},
		"another file":              {Selection{Path: "/a.txt"}, notes, false},
		"behind a link":             {Selection{Path: "/link"}, notes, true},
		"a wildcard behind a link":  {Selection{Path: "/link/*.md", IsPattern: true}, notes, true},
		"a new match":               {Selection{Path: "/*.txt", IsPattern: true}, tar.Header{Name: "b.txt"}, true},
		"no match":                  {Selection{Path: "/*.txt", IsPattern: true}, tar.Header{Name: "src/b.txt"}, false},
		"excluded":                  {Selection{Path: "/src", Exclude: []string{"doc"}}, notes, false},
		"an exception":              {Selection{Path: "/src", Exclude: []string{"doc", "!doc/*.md"}}, notes, true},
		"included":                  {Selection{Path: "/", Include: []string{"src/**/*.md"}}, notes, true},
		"a directory not included":  {Selection{Path: "/", Include: []string{"src/*.go"}}, tar.Header{Name: "new/file"}, false},
		"the parent of an included": {Selection{Path: "/", Include: []string{"src/*.go"}}, tar.Header{Name: "src/", Typeflag: tar.TypeDir, Mode: 0o700}, true},
	} {
		hasChanged := digest(c.selection, c.change) != digest(c.selection, files[0])
		if hasChanged != c.counts {
			t.Errorf("%s: the digest has changed: %v", name, hasChanged)
		}
	}
}

func TestLongPatternsAreRefused(t *testing.T) {
	_, err := newMatcher([]string{strings.Repeat("?", maxPatternBytes), "a"})
	if err == nil || !strings.Contains(err.Error(), "more than 64 KiB") {
		t.Errorf("got %v", err)
	}
}
