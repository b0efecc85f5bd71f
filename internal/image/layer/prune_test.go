package layer

import (
	"archive/tar"
	"strings"
	"testing"

	"ramet/internal/sys/dockerignore"
)

func TestPruneLeavesWhatIsWanted(t *testing.T) {
	stays := map[string]bool{".env": false, "app/.env": true, "app/a.key": false, "logs/old/a": false, "logs/keep": true, "cache/a": false}
	headers := []tar.Header{{Name: "link", Typeflag: tar.TypeSymlink, Linkname: ".env"}}
	for name := range stays {
		headers = append(headers, tar.Header{Name: name, Typeflag: tar.TypeReg, Size: 1})
	}
	tree, _, err := assemble(0, tarOf(headers...))
	if err != nil {
		t.Fatal(err)
	}
	defer tree.Close()
	patterns, err := dockerignore.Read(strings.NewReader("/.env\n**/*.key\nlogs\n!logs/keep\ncache/\n"))
	if err != nil {
		t.Fatal(err)
	}
	if err := tree.Prune(t.Context(), patterns.Wanted); err != nil {
		t.Fatal(err)
	}
	stays["link"] = false // It leads nowhere now.
	for name, want := range stays {
		if got := tree.Open(name) != nil; got != want {
			t.Errorf("%s stays: %v", name, got)
		}
	}
	if tree.IsDir("cache") || tree.IsDir("logs/old") {
		t.Error("an ignored directory is left")
	}
}
