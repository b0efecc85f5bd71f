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

func TestPathsThatLinksHaveMadeTooLongAreRefused(t *testing.T) {
	deep := strings.Repeat(strings.Repeat("d", 200)+"/", 15)
	tree, _, err := assemble(0, tarOf(
		tar.Header{Name: deep, Typeflag: tar.TypeDir},
		tar.Header{Name: "link", Typeflag: tar.TypeSymlink, Linkname: deep},
		tar.Header{Name: "link/" + deep, Typeflag: tar.TypeDir},
	))
	if err != nil {
		t.Fatal(err)
	}
	defer tree.Close()
	for _, err := range []error{
		tree.Visit(t.Context(), func(string) error { return nil }),
		tree.Prune(t.Context(), func(string) (itself, below bool) { return true, true }),
	} {
		if err == nil || !strings.Contains(err.Error(), "is too long") {
			t.Errorf("the error is %v", err)
		}
	}
}
