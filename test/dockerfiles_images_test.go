//go:build dockerfiles

package test

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"
	"time"
)

// builtImage is what is compared of a build's result.
type builtImage struct {
	config map[string]any
	// files has a description of each file, by its path.
	files map[string]string
}

// describeFiles gives all names of a file the same description, which lists those names.
func describeFiles(t *testing.T, packed []byte) map[string]string {
	descriptions := make(map[string]string)
	names := make(map[string][]string)
	for header, content := range entriesOf(t, bytes.NewReader(packed)) {
		name := path.Join("/", header.Name)
		if header.Typeflag == tar.TypeLink {
			first := path.Join("/", header.Linkname)
			names[first] = append(names[first], name)
			continue
		}
		names[name] = []string{name}
		descriptions[name] = describeFile(header, content)
	}
	files := make(map[string]string)
	for first, all := range names {
		description := descriptions[first]
		if len(all) > 1 {
			description += fmt.Sprint(" names ", slices.Sorted(slices.Values(all)))
		}
		for _, name := range all {
			files[name] = description
		}
	}
	// BuildKit exports no entry for the root, and its RUN leaves these mount points behind.
	for _, name := range []string{"/", "/dev", "/proc", "/sys"} {
		delete(files, name)
	}
	return files
}

// lastFixedTime is later than all times that the cases set. Any later time is that of the build.
var lastFixedTime = time.Unix(1700000000, 0)

func describeFile(header *tar.Header, content []byte) string {
	description := fmt.Sprintf("%v %d:%d", header.FileInfo().Mode(), header.Uid, header.Gid)
	switch header.Typeflag {
	case tar.TypeSymlink:
		description += " -> " + header.Linkname
	case tar.TypeChar, tar.TypeBlock:
		description += fmt.Sprintf(" device %d,%d", header.Devmajor, header.Devminor)
	case tar.TypeReg:
		description += " " + describeContent(content)
	}
	// BuildKit changes the times of directories when it makes and removes mount points.
	if header.Typeflag != tar.TypeDir && !header.ModTime.After(lastFixedTime) {
		description += fmt.Sprint(" time ", header.ModTime.Unix())
	}
	for _, key := range slices.Sorted(maps.Keys(header.PAXRecords)) {
		if attribute, isAttribute := strings.CutPrefix(key, "SCHILY.xattr."); isAttribute {
			description += fmt.Sprintf(" %s=%q", attribute, header.PAXRecords[key])
		}
	}
	return description
}

func describeContent(content []byte) string {
	if len(content) > 2000 || bytes.ContainsRune(content, 0) {
		return fmt.Sprintf("%d bytes %.8x", len(content), sha256.Sum256(content))
	}
	return fmt.Sprintf("%q", content)
}

func diffFiles(want, got map[string]string) string {
	all := maps.Clone(want)
	maps.Copy(all, got)
	var diff strings.Builder
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if want[name] == got[name] {
			continue
		}
		if want[name] != "" {
			fmt.Fprintf(&diff, "- %q %s\n", name, want[name])
		}
		if got[name] != "" {
			fmt.Fprintf(&diff, "+ %q %s\n", name, got[name])
		}
	}
	return diff.String()
}
