package builtin

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// In the directory of images, a built-in image is one file that is named by its hash.
// All other names begin with the scope of their project, and have one of these extensions.
const (
	// Extension is that of a built-in image, or of the head of a project's image.
	Extension = ".erofs"
	// PartsExtension is that of an image's Parts, in JSON.
	PartsExtension = ".parts"
	// DataExtension and IndexExtension are those of a layer's two files.
	DataExtension  = ".data"
	IndexExtension = ".index"
	// TableExtension is that of a table of inodes and directories.
	TableExtension = ".table"
)

// Scope returns what the names of a project's files begin with.
func Scope(project string) string { return fmt.Sprintf("%.8x-", sha256.Sum256([]byte(project))) }

// ScopeOf returns the scope that a name begins with. A built-in image has none.
func ScopeOf(name string) string { return name[:strings.IndexByte(name, '-')+1] }

// IsBuiltIn reports whether a name or a path is that of a built-in image, which has no scope.
func IsBuiltIn(name string) bool { return !strings.Contains(filepath.Base(name), "-") }

// VisibleTo reports whether a project may use an image.
func VisibleTo(project, name string) bool {
	return IsBuiltIn(name) || strings.HasPrefix(name, Scope(project))
}

// Parts lists the other files of a project's image, whose data lies in its layers.
type Parts struct {
	Version int `json:"version"`
	// Layers are names without an extension, the lowest first.
	Layers []string `json:"layers"`
	// Base names the table of the lower layers, which other images share.
	Base string `json:"base"`
}

// PartsVersion is the version of the format of a project's images.
const PartsVersion = 1

// DataFile returns the name of a layer's data.
func DataFile(layer string) string {
	if IsBuiltIn(layer) {
		return layer + Extension
	}
	return layer + DataExtension
}

// PartsOf returns the parts of the image at a path. A built-in image has none.
func PartsOf(path string) (Parts, error) {
	if IsBuiltIn(path) {
		return Parts{}, nil
	}
	encoded, err := os.ReadFile(strings.TrimSuffix(path, Extension) + PartsExtension)
	if err != nil {
		return Parts{}, err
	}
	var parts Parts
	if err := json.Unmarshal(encoded, &parts); err != nil {
		return Parts{}, err
	}
	if parts.Version != PartsVersion {
		return Parts{}, fmt.Errorf("an image has format %d, and this build knows %d", parts.Version, PartsVersion)
	}
	return parts, nil
}

// Files returns the names of the files whose bytes follow the image's head, in order.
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
