package cli

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func contextWith(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		file := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, []byte(content), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// sentBy returns the names and modes in the context's tar, and the text that the server is told to apply.
func sentBy(t *testing.T, plan buildPlan) (files string, forServer *string) {
	t.Helper()
	ignore, err := findIgnoreFile(plan)
	if err != nil {
		t.Fatal(err)
	}
	packed := packContext(plan, ignore.patterns)
	defer packed.Close()
	var entries []string
	for archive := tar.NewReader(packed); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return strings.Join(entries, " "), ignore.forServer
		}
		if err != nil {
			t.Fatal(err)
		}
		entries = append(entries, fmt.Sprintf("%s:%o", header.Name, header.Mode))
	}
}

func TestADockerfilesOwnIgnoreFileReplacesTheContexts(t *testing.T) {
	const own, shared = "\ufeff.*\r\nDockerfile*\r\n", "main\n**/*ignore\n"
	dir := contextWith(t, map[string]string{"Dockerfile.dockerignore": own, ".dockerignore": shared, ".env": "", "main": ""})
	for dockerfile, want := range map[string][2]string{
		"Dockerfile":     {"main:600", own},
		"ci/Dockerfile2": {".env:600", shared},
	} {
		files, forServer := sentBy(t, buildPlan{dockerfile: filepath.Join(dir, dockerfile), contextDir: dir})
		if files != want[0] || forServer == nil || *forServer != want[1] {
			t.Errorf("%s: the files are %q, and the server gets %v", dockerfile, files, forServer)
		}
	}
}

func TestAContextKeepsItsModes(t *testing.T) {
	dir := contextWith(t, map[string]string{".dockerignore": "*\n!**/keep\n", "logs/old/drop": "", "logs/new/keep": ""})
	if err := os.Chmod(filepath.Join(dir, "logs/new/keep"), 0o750|fs.ModeSetuid); err != nil {
		t.Fatal(err)
	}
	files, forServer := sentBy(t, buildPlan{dockerfile: filepath.Join(dir, "Dockerfile"), contextDir: dir})
	if files != "logs/:700 logs/new/:700 logs/new/keep:4750" || forServer != nil {
		t.Errorf("the files are %q, and the server gets %v", files, forServer)
	}
}
