package snapshot

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/hostfile"
)

// An export is a tar. Its first entry is a description as on a shelf. The rest
// are runs of the files' data, each named FILE/OFFSET.

const (
	maxDescription = 1 << 20
	maxFiles       = 80
)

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
		id, err := identify(hostfile.PathOf(file))
		if err != nil {
			return err
		}
		known, ok := s.known.lookUp(id)
		if parts, partly := only[member]; !ok || partly {
			if known.sum, err = scanParts(file, id.size, parts, partly, nil); err != nil {
				return err
			}
		}
		sums[member] = known.sum
	}
	description, err := encode(versionOf(files), machine, sums)
	if err != nil {
		return err
	}
	out := tar.NewWriter(w)
	add := func(name string, data []byte) error {
		if err := out.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(data))}); err != nil {
			return err
		}
		_, err := out.Write(data)
		return err
	}
	if err := add(descriptionFile, description); err != nil {
		return err
	}
	for _, member := range slices.Sorted(maps.Keys(files)) {
		parts, partly := only[member]
		_, err := scanParts(files[member], sums[member].Size, parts, partly, func(data []byte, offset int64) error { return add(fmt.Sprintf("%s/%d", member, offset), data) })
		if err != nil {
			return err
		}
	}
	return out.Close()
}

func scanParts(file *os.File, size int64, parts []Part, partly bool, take func([]byte, int64) error) (checksum, error) {
	if !partly {
		return scan(file, size, take)
	}
	sum := checksum{Size: size}
	for _, part := range parts {
		if err := sum.scan(part.From, part.Start, min(part.End, size), take); err != nil {
			return sum, err
		}
	}
	return sum, nil
}

func encode(version int, machine any, files map[string]checksum) ([]byte, error) {
	described, err := json.Marshal(machine)
	if err != nil {
		return nil, err
	}
	encoded, _ := json.Marshal(content{Machine: described, Files: files}) // Plain data always encodes.
	return json.Marshal(envelope{Version: version, CRC32C: crc32.Checksum(encoded, castagnoli), Content: encoded})
}

func notAnExport(format string, args ...any) error {
	return errdefs.New(errdefs.Invalid, "the data is not a whole snapshot: "+format, args...)
}

// Import reads an untrusted export into nameless files, which the caller closes.
// room is told before each write how many bytes that would make, and may refuse.
func (s *Directory) Import(r io.Reader, machine any, room func(total int64) error) (_ map[string]*os.File, err error) {
	in := tar.NewReader(r)
	c, err := readDescription(in, machine)
	if err != nil {
		return nil, notAnExport("%s: %v", descriptionFile, err)
	}
	files := make(map[string]*os.File)
	defer func() {
		for _, file := range files {
			if err != nil {
				_ = file.Close()
			}
		}
	}()
	for member, sum := range c.Files {
		if sum.Size < 0 || sum.Size >= layerSpace {
			return nil, notAnExport("%.100q has an impossible size", member)
		}
		file, err := hostfile.Nameless(s.dir)
		if err != nil {
			return nil, err
		}
		files[member] = file
		if err := file.Truncate(sum.Size); err != nil {
			return nil, err
		}
	}
	for total := int64(0); ; {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, notAnExport("%v", err)
		}
		member, position, _ := strings.Cut(header.Name, "/")
		offset, err := strconv.ParseInt(position, 10, 64)
		if err != nil || header.Typeflag != tar.TypeReg || files[member] == nil || offset < 0 || header.Size > scanBuffer || offset > c.Files[member].Size-header.Size {
			return nil, notAnExport("%.100q belongs to none of its files", header.Name)
		}
		total += max(header.Size, pageSize)
		if err := room(total); err != nil {
			return nil, err
		}
		if _, err := io.Copy(io.NewOffsetWriter(files[member], offset), in); errors.Is(err, io.ErrUnexpectedEOF) {
			return nil, notAnExport("it is cut off")
		} else if err != nil {
			return nil, err
		}
	}
	for member, want := range c.Files {
		if sum, err := scan(files[member], want.Size, nil); err != nil {
			return nil, err
		} else if sum != want {
			return nil, notAnExport("%.100q: %v", member, errChecksum)
		}
	}
	return files, nil
}

func readDescription(in *tar.Reader, machine any) (content, error) {
	header, err := in.Next()
	if err != nil || header.Name != descriptionFile || header.Size > maxDescription {
		return content{}, errors.New("it must come first, in a tar, and have at most 1 MiB")
	}
	encoded, err := io.ReadAll(in)
	if err != nil {
		return content{}, err
	}
	c, err := decode(encoded)
	if err != nil {
		return c, err
	}
	if len(c.Files) > maxFiles {
		return c, fmt.Errorf("it lists more than %d files", maxFiles)
	}
	return c, json.Unmarshal(c.Machine, machine)
}
