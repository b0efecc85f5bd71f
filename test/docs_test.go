package test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func textOf(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(name)
	must(t, err)
	return string(content)
}

// readmeBlock returns the README's block of code that has some words.
func readmeBlock(t *testing.T, words string) string {
	t.Helper()
	for _, block := range regexp.MustCompile("(?s)```[a-z]+\n(.*?)```").FindAllStringSubmatch(textOf(t, "../README.md"), -1) {
		if strings.Contains(block[1], words) {
			return block[1]
		}
	}
	t.Fatalf("no code in the README has %q", words)
	return ""
}

// The blocks that install and start a server change their host, so TestPackageUnderSystemd runs those.
func TestREADMEExamples(t *testing.T) {
	s, dir := startServer(t), t.TempDir()
	must(t, os.WriteFile(dir+"/example.py", []byte(readmeBlock(t, "import Sandbox")), 0o600))
	equal(t, s.script(dir, packages+"/python/bin/python example.py"), "['42', '42', '42']")
	equal(t, s.script(dir, "set -e\n"+readmeBlock(t, "ramet run")), "42\n3")
	equal(t, s.script("/", "ramet ls --json"), "[]")
}

func TestDocsNameWhatExists(t *testing.T) {
	pages := append(glob("../docs/*.md"), "../README.md")
	sources := ""
	for _, name := range slices.Concat(glob("*_test.go"), glob("../internal/*/*_test.go"), glob("../internal/*/*/*_test.go")) {
		sources += textOf(t, name)
	}
	makefiles := "\n" + textOf(t, "../Makefile") + textOf(t, "../sdk/rules.mk") + textOf(t, "../sdk/generated/rules.mk") + textOf(t, "../deploy/rules.mk")
	each := func(pattern, text string) [][]string {
		return regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1)
	}
	for _, page := range pages {
		text := textOf(t, page)
		for _, test := range each("`(Test[A-Z]\\w+)`", text) {
			if !strings.Contains(sources, "func "+test[1]+"(") {
				t.Errorf("%s names %s, which is no test", page, test[1])
			}
		}
		for _, target := range each("(?m)(?:^|`)make ([a-z][a-z0-9-]+)", text) {
			if !strings.Contains(makefiles, "\n"+target[1]+":") {
				t.Errorf("%s names make %s, which is no target", page, target[1])
			}
		}
		for _, link := range each(`\]\(([^:)#]*)(?:#([^)]+))?\)`, text) {
			target := map[bool]string{true: page, false: filepath.Join(filepath.Dir(page), link[1])}[link[1] == ""]
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if link[2] != "" && !strings.Contains(regexp.MustCompile(`[^\w\n#-]`).ReplaceAllString(strings.ToLower(strings.ReplaceAll(textOf(t, target), " ", "-")), ""), "#-"+link[2]+"\n") {
				t.Errorf("%s links to %s#%s, which is no heading", page, link[1], link[2])
			}
		}
	}
}
