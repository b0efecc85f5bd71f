package snapshot

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"

	"ramet/internal/storage/diskmeta"
	"ramet/internal/sys/errdefs"
)

// Version is the newest format of a snapshot. This build reads all up to it.
const Version = 2

// versionOf gives a snapshot the oldest format that has its manifest, so that older servers read all that they can.
func versionOf(files map[string]*os.File) int {
	if manifest := files["manifest"]; manifest != nil && diskmeta.IsManifest(manifest) {
		return 2
	}
	return 1
}

// DescriptionFile is the name of the description in a snapshot's directory.
const DescriptionFile = "snapshot.json"

// envelope is the content of DescriptionFile.
type envelope struct {
	Version int `json:"version"`
	// CRC32C covers Content, byte for byte.
	CRC32C  uint32          `json:"crc32c"`
	Content json.RawMessage `json:"content"`
}

type content struct {
	Machine json.RawMessage     `json:"machine"`
	Files   map[string]checksum `json:"files"`
}

func encode(version int, machine any, files map[string]checksum) ([]byte, error) {
	described, err := json.Marshal(machine)
	if err != nil {
		return nil, err
	}
	encoded, _ := json.Marshal(content{Machine: described, Files: files}) // Plain data always encodes.
	return json.Marshal(envelope{Version: version, CRC32C: crc32.Checksum(encoded, castagnoli), Content: encoded})
}

// decode checks a description, and decodes its part about the machine into machine.
func decode(encoded []byte, machine any) (content, error) {
	var e envelope
	if err := json.Unmarshal(encoded, &e); err != nil {
		return content{}, err
	}
	if e.Version < 1 || e.Version > Version {
		return content{}, fmt.Errorf("it has format %d, and this build knows 1 to %d", e.Version, Version)
	}
	if crc32.Checksum(e.Content, castagnoli) != e.CRC32C {
		return content{}, errChecksum
	}
	var c content
	if err := json.Unmarshal(e.Content, &c); err != nil {
		return content{}, err
	}
	return c, json.Unmarshal(c.Machine, machine)
}

var errChecksum = errors.New("its checksum is wrong")

func damaged(member string, err error) error {
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		err = pathErr.Err // The host's paths are not the caller's business.
	}
	return errdefs.New(errdefs.BadSnapshot, "the snapshot's %s cannot be used: %v", member, err)
}
