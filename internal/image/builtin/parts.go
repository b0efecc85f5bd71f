package builtin

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// In the directory of images, a built-in image is one file that is named by its
// hash. All other names begin with the scope of their project.

// Extensions there.
const (
	Extension      = ".erofs"
	PartsExtension = ".parts"
	DataExtension  = ".data"
	IndexExtension = ".index"
	TableExtension = ".table"
)

// Scope returns what the names of a project's files begin with.
func Scope(project string) string { return fmt.Sprintf("%.8x-", sha256.Sum256([]byte(project))) }

// IsBuiltIn tells by its name.
func IsBuiltIn(name string) bool { return !strings.Contains(filepath.Base(name), "-") }

// VisibleTo reports whether a project may use an image.
func VisibleTo(project, name string) bool {
	return IsBuiltIn(name) || strings.HasPrefix(name, Scope(project))
}

// Parts lies beside an image whose data is in its layers.
type Parts struct {
	Version int `json:"version"`
	// Layers are names without an extension, the lowest first.
	Layers []string `json:"layers"`
	// Base names the table of the lower layers, which other images share.
	Base string `json:"base"`
}

// PartsVersion is that of an image's form.
const PartsVersion = 1

// DataFile returns the name of a layer's data.
func DataFile(layer string) string {
	if IsBuiltIn(layer) {
		return layer + Extension
	}
	return layer + DataExtension
}

// PartsOf returns those of the image at a path. A built-in one has none.
func PartsOf(path string) (parts Parts, err error) {
	if IsBuiltIn(path) {
		return parts, nil
	}
	encoded, err := os.ReadFile(strings.TrimSuffix(path, Extension) + PartsExtension)
	if err == nil {
		err = json.Unmarshal(encoded, &parts)
	}
	if err == nil && parts.Version != PartsVersion {
		err = fmt.Errorf("an image has format %d, and this build knows %d", parts.Version, PartsVersion)
	}
	return parts, err
}

// Files returns the names of those whose bytes follow the image's own, in order.
func (p Parts) Files(imageName string) []string {
	if p.Base == "" {
		return nil
	}
	names := []string{p.Base + TableExtension}
	for _, layer := range p.Layers {
		names = append(names, DataFile(layer))
	}
	return append(names, strings.TrimSuffix(imageName, Extension)+TableExtension)
}

// Joined reads files as if each followed the one before it.
type Joined []*io.SectionReader

// Join borrows the files.
func Join(files ...*os.File) (joined Joined, err error) {
	for _, file := range files {
		info, err := file.Stat()
		if err != nil {
			return nil, err
		}
		joined = append(joined, io.NewSectionReader(file, 0, info.Size()))
	}
	return joined, nil
}

// Size is that of all together.
func (j Joined) Size() (total int64) {
	for _, part := range j {
		total += part.Size()
	}
	return total
}

// ReadAt implements io.ReaderAt.
func (j Joined) ReadAt(p []byte, offset int64) (done int, err error) {
	for _, part := range j {
		if offset < part.Size() && done < len(p) {
			n, err := part.ReadAt(p[done:], offset)
			if done += n; err != nil && !errors.Is(err, io.EOF) {
				return done, err
			}
		}
		offset = max(0, offset-part.Size())
	}
	if done < len(p) {
		err = io.EOF
	}
	return done, err
}
