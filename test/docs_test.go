package test

import (
	"os"
	"regexp"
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
	equal(t, s.script(dir, packages+"/python/bin/python example.py"), "[1, 2, 3]")
	equal(t, s.script(dir, "set -e\n"+readmeBlock(t, "ramet run")), "42\n3")
	equal(t, s.script("/", "ramet ls --json"), "[]")
}
