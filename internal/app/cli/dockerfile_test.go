package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestDockerfilesAreSentInUTF8(t *testing.T) {
	read := func(content string) (string, error) {
		name := filepath.Join(t.TempDir(), "Dockerfile")
		if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return readDockerfile(name)
	}
	for _, content := range []string{"A é", "\ufeffA é", "\xff\xfeA\x00 \x00\xe9\x00", "\xfe\xff\x00A\x00 \x00\xe9"} {
		got, err := read(content)
		if got != "A é" || err != nil {
			t.Errorf("%q is read as %q, %v", content, got, err)
		}
	}
	_, err := read("# caf\xe9\nRUN echo caf\xe9")
	if err == nil || !strings.Contains(err.Error(), "line 2 is not in UTF-8") {
		t.Errorf("Latin-1 gives %v", err)
	}
}
