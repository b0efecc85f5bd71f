package quick

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	. "ramet/internal/sandbox/sandboxtest"
)

func textOf(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(name)
	Must(t, err)
	return string(content)
}

// filesEndingIn returns the files below some directories whose names have a suffix.
func filesEndingIn(t *testing.T, suffix string, roots ...string) []string {
	t.Helper()
	var names []string
	for _, root := range roots {
		err := filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			if entry.Name() == "node_modules" {
				return filepath.SkipDir
			}
			if strings.HasSuffix(name, suffix) {
				names = append(names, name)
			}
			return nil
		})
		Must(t, err)
	}
	return names
}

// textOfAll joins the contents of some files, each on a new line.
func textOfAll(t *testing.T, names []string) string {
	t.Helper()
	var text strings.Builder
	for _, name := range names {
		text.WriteString("\n" + textOf(t, name))
	}
	return text.String()
}

var (
	namedTest    = regexp.MustCompile("`(Test[A-Z]\\w+)`")
	namedTarget  = regexp.MustCompile("(?m)(?:^|`)make ([a-z][a-z0-9-]+)")
	relativeLink = regexp.MustCompile(`\]\(([^:)#]*)(?:#([^)]+))?\)`)
	pageHeading  = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchors = regexp.MustCompile(`[^\w-]`)
)

// hasHeading reports whether a page has a heading to which GitHub gives the anchor.
func hasHeading(page, anchor string) bool {
	for _, heading := range pageHeading.FindAllStringSubmatch(page, -1) {
		words := strings.ReplaceAll(strings.ToLower(heading[1]), " ", "-")
		if notInAnchors.ReplaceAllString(words, "") == anchor {
			return true
		}
	}
	return false
}

func checkLinks(t *testing.T, page string) {
	t.Helper()
	for _, link := range relativeLink.FindAllStringSubmatch(textOf(t, page), -1) {
		path, anchor := link[1], link[2]
		target := page
		if path != "" {
			target = filepath.Join(filepath.Dir(page), path)
		}
		if _, err := os.Stat(target); err != nil {
			t.Errorf("%s: %v", page, err)
			continue
		}
		if anchor != "" && !hasHeading(textOf(t, target), anchor) {
			t.Errorf("%s links to %s#%s, which is no heading", page, path, anchor)
		}
	}
}

func TestDocsNameWhatExists(t *testing.T) {
	pages := append(filesEndingIn(t, ".md", "../../docs"), "../../README.md", "../../CHANGELOG.md")
	tests := textOfAll(t, filesEndingIn(t, "_test.go", "..", "../../internal"))
	makefiles := textOfAll(t, filesEndingIn(t, "rules.mk", "../../sdk", "../../deploy", "../../internal"))
	makefiles += "\n" + textOf(t, "../../Makefile")
	for _, page := range pages {
		text := textOf(t, page)
		for _, test := range namedTest.FindAllStringSubmatch(text, -1) {
			if !strings.Contains(tests, "func "+test[1]+"(") {
				t.Errorf("%s names %s, which is no test", page, test[1])
			}
		}
		for _, target := range namedTarget.FindAllStringSubmatch(text, -1) {
			if !strings.Contains(makefiles, "\n"+target[1]+":") {
				t.Errorf("%s names make %s, which is no target", page, target[1])
			}
		}
		checkLinks(t, page)
	}
}

func TestIndexOfTheManualListsEveryPage(t *testing.T) {
	index := textOf(t, "../../docs/README.md")
	for _, page := range filesEndingIn(t, ".md", "../../docs") {
		name := strings.TrimPrefix(page, "../../docs/")
		if name != "README.md" && !strings.Contains(index, "]("+name+")") {
			t.Errorf("docs/README.md does not link to %s", name)
		}
	}
}
