package snapshot

import (
	"archive/tar"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"ramet/internal/sys/hostfile"
)

// An export is a tar. Its first entry is a description, as a Directory has it. The rest
// are runs of the files' data, each named FILE/OFFSET.

// Part is a run of whole pages that an export takes from a file, and puts at the same place.
type Part struct {
	From       *os.File
	Start, End int64
}

// Export writes immutable files, and a description of their machine, as one stream.
// Of a file that is listed in only, it writes just those parts, which must ascend and not overlap.
func (s *Directory) Export(w io.Writer, machine any, files map[string]*os.File, only map[string][]Part) error {
	sums := make(map[string]checksum)
	for member, file := range files {
		sum, err := s.exportedChecksum(member, file, only)
		if err != nil {
			return err
		}
		sums[member] = sum
	}
	description, err := encode(versionOf(files), machine, sums)
	if err != nil {
		return err
	}
	out := tar.NewWriter(w)
	if err := writeEntry(out, DescriptionFile, description); err != nil {
		return err
	}
	for _, member := range slices.Sorted(maps.Keys(files)) {
		size := sums[member].Size
		parts, isPartial := only[member]
		if !isPartial {
			parts = []Part{{From: files[member], End: size}}
		}
		writeRun := func(data []byte, offset int64) error {
			return writeEntry(out, fmt.Sprintf("%s/%d", member, offset), data)
		}
		if _, err := scanParts(parts, size, writeRun); err != nil {
			return err
		}
	}
	return out.Close()
}

// exportedChecksum returns the checksum of what an export has of a file.
func (s *Directory) exportedChecksum(member string, file *os.File, only map[string][]Part) (checksum, error) {
	id, err := identify(hostfile.PathOf(file))
	if err != nil {
		return checksum{}, err
	}
	if parts, isPartial := only[member]; isPartial {
		return scanParts(parts, id.size, nil)
	}
	if known, ok := s.known.lookUp(id); ok {
		return known.sum, nil
	}
	return scan(file, id.size, nil)
}

func writeEntry(out *tar.Writer, name string, data []byte) error {
	if err := out.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(data))}); err != nil {
		return err
	}
	_, err := out.Write(data)
	return err
}

// scanParts is scan for a file of some size that consists of parts.
func scanParts(parts []Part, size int64, take func([]byte, int64) error) (checksum, error) {
	sum := checksum{Size: size}
	for _, part := range parts {
		if err := sum.scan(part.From, part.Start, min(part.End, size), take); err != nil {
			return sum, err
		}
	}
	return sum, nil
}
