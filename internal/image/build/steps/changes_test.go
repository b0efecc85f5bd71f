package steps

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"ramet/internal/image/build"
	"ramet/internal/sys/errdefs"
)

// tarOfNames makes a hard link of NAME=TARGET, and an empty file of any other entry.
func tarOfNames(t *testing.T, entries ...string) io.Reader {
	var packed bytes.Buffer
	out := tar.NewWriter(&packed)
	for _, entry := range entries {
		name, target, isLink := strings.Cut(entry, "=")
		header := &tar.Header{Name: name, Linkname: target, Typeflag: tar.TypeReg}
		if isLink {
			header.Typeflag = tar.TypeLink
		}
		if err := out.WriteHeader(header); err != nil {
			t.Fatal(err)
		}
	}
	if err := out.Close(); err != nil {
		t.Fatal(err)
	}
	return &packed
}

// storeAsNames takes a tar's entries for the name of its layer.
func storeAsNames(write func(io.Writer) error) (string, error) {
	var packed bytes.Buffer
	if err := write(&packed); err != nil {
		return "", err
	}
	var entries []string
	in := tar.NewReader(&packed)
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return strings.Join(entries, " "), nil
		}
		if err != nil {
			return "", err
		}
		entries = append(entries, strings.TrimSuffix(header.Name+"="+header.Linkname, "="))
	}
}

func TestChangesAreSplitByDirectory(t *testing.T) {
	root := &fileSystem{dir: "/m/1", state: build.State{"base"}, isKept: true}
	discarded := &fileSystem{dir: "/m/10"}
	scratch := &fileSystem{dir: "/m/2", isKept: true}
	unchanged := &fileSystem{dir: "/m/3", isKept: true}
	changes := tarOfNames(t, "./etc/hosts",
		"./m/1", "./m/1/a", "./m/1/b=./m/1/a", "./m/1/d/.wh..wh..opq", "./m/10/a", "./m/2/d/.wh..wh..opq", "./m/2/d/a", "./tmp")
	if err := splitChanges(changes, []*fileSystem{root, discarded, scratch, unchanged}, storeAsNames); err != nil {
		t.Fatal(err)
	}
	got := []string{root.changes, discarded.changes, scratch.changes, unchanged.changes}
	if diff := cmp.Diff([]string{". ./a ./b=./a ./d/.wh..wh..opq", "", "./d/a", ""}, got); diff != "" {
		t.Error(diff)
	}
}

func TestAHardLinkOutOfItsMountIsRefused(t *testing.T) {
	root := &fileSystem{dir: "/m/1", isKept: true}
	err := splitChanges(tarOfNames(t, "./m/0/a", "./m/1/b=./m/0/a"), []*fileSystem{root}, storeAsNames)
	if !errdefs.Is(err, errdefs.Invalid) {
		t.Errorf("got %v", err)
	}
}
