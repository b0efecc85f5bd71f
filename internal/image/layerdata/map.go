package layerdata

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"sort"
)

// A map's file has a header, the runs, the references, and a checksum of all those.
const (
	mapMagic     = "ramet layer map 1\n"
	maxNameBytes = 128
	// A run is its first block in the layer and its address. It ends where the next one begins.
	runBytes       = 8
	referenceBytes = sha256.Size + 8
	checksumBytes  = 4
)

type mapHeader struct {
	Magic                    [24]byte
	Name                     [maxNameBytes]byte
	IsWhole                  uint32
	Blocks, Runs, References uint32
}

var (
	le          = binary.LittleEndian
	headerBytes = binary.Size(mapHeader{})
	castagnoli  = crc32.MakeTable(crc32.Castagnoli)
)

// ErrDamagedMap is the cause when a map's bytes make no sense.
var ErrDamagedMap = errors.New("a layer's map is damaged, or of an unknown format")

// Run says that Length bytes of a layer's data, from Offset on, lie at Address in the project's content.
type Run struct{ Offset, Length, Address int64 }

// End returns the offset that follows the run.
func (r Run) End() int64 { return r.Offset + r.Length }

// Within returns the part of the run that lies between two offsets.
func (r Run) Within(start, end int64) Run {
	start = max(start, r.Offset)
	end = min(end, r.End())
	return Run{Offset: start, Length: max(0, end-start), Address: r.Address + start - r.Offset}
}

// Reference names one distinct content of a layer. Its address and its length count blocks.
type Reference struct {
	Sum           [sha256.Size]byte
	Block, Blocks uint32
}

// Map says where a layer's data lies in its project's content.
type Map struct {
	// Name is the layer's.
	Name    string
	isWhole bool
	blocks  uint32
	runs    []byte
}

// EncodeMap returns a map's file. Each run must begin where the one before it ends.
func EncodeMap(name string, isWhole bool, runs []Run, references []Reference) ([]byte, error) {
	if len(name) > maxNameBytes {
		return nil, fmt.Errorf("the layer's name %q is too long", name)
	}
	header := mapHeader{Runs: uint32(len(runs)), References: uint32(len(references))}
	copy(header.Magic[:], mapMagic)
	copy(header.Name[:], name)
	if isWhole {
		header.IsWhole = 1
	}
	if len(runs) > 0 {
		header.Blocks = uint32(runs[len(runs)-1].End() / BlockSize)
	}
	encoded := make([]byte, 0, headerBytes+len(runs)*runBytes+len(references)*referenceBytes+checksumBytes)
	encoded, _ = binary.Append(encoded, le, header) // Numbers always encode.
	for _, run := range runs {
		encoded = le.AppendUint32(encoded, uint32(run.Offset/BlockSize))
		encoded = le.AppendUint32(encoded, uint32(run.Address/BlockSize))
	}
	for _, reference := range references {
		encoded = append(encoded, reference.Sum[:]...)
		encoded = le.AppendUint32(encoded, reference.Block)
		encoded = le.AppendUint32(encoded, reference.Blocks)
	}
	return le.AppendUint32(encoded, crc32.Checksum(encoded, castagnoli)), nil
}

func parseHeader(encoded []byte) (mapHeader, error) {
	var header mapHeader
	_, err := binary.Decode(encoded, le, &header)
	if err != nil || untilZero(header.Magic[:]) != mapMagic {
		return mapHeader{}, ErrDamagedMap
	}
	return header, nil
}

func untilZero(padded []byte) string {
	text, _, _ := bytes.Cut(padded, []byte{0})
	return string(text)
}

func (h *mapHeader) endOfRuns() int64 { return int64(headerBytes) + int64(h.Runs)*runBytes }

// ParseMap borrows the bytes of a map's file. It looks only at the header, so that a start costs the same for any layer.
func ParseMap(encoded []byte) (*Map, error) {
	header, err := parseHeader(encoded)
	if err != nil {
		return nil, err
	}
	if header.endOfRuns() > int64(len(encoded)) {
		return nil, ErrDamagedMap
	}
	runs := encoded[headerBytes:header.endOfRuns()]
	return &Map{Name: untilZero(header.Name[:]), isWhole: header.IsWhole != 0, blocks: header.Blocks, runs: runs}, nil
}

// ReadMap reads as much of a map's file as a reader of the layer needs.
func ReadMap(file io.ReaderAt) (*Map, error) {
	start, err := io.ReadAll(io.NewSectionReader(file, 0, int64(headerBytes)))
	if err != nil {
		return nil, err
	}
	header, err := parseHeader(start)
	if err != nil {
		return nil, err
	}
	encoded, err := io.ReadAll(io.NewSectionReader(file, 0, header.endOfRuns()))
	if err != nil {
		return nil, err
	}
	return ParseMap(encoded)
}

// ParseReferences checks all of a map's file, and returns the layer's distinct contents.
func ParseReferences(encoded []byte) ([]Reference, error) {
	header, err := parseHeader(encoded)
	if err != nil {
		return nil, err
	}
	end := header.endOfRuns() + int64(header.References)*referenceBytes
	if end+checksumBytes != int64(len(encoded)) || le.Uint32(encoded[end:]) != crc32.Checksum(encoded[:end], castagnoli) {
		return nil, ErrDamagedMap
	}
	references := make([]Reference, 0, header.References)
	for rest := encoded[header.endOfRuns():end]; len(rest) > 0; rest = rest[referenceBytes:] {
		references = append(references, Reference{
			Sum:    [sha256.Size]byte(rest),
			Block:  le.Uint32(rest[sha256.Size:]),
			Blocks: le.Uint32(rest[sha256.Size+4:]),
		})
	}
	return references, nil
}

// MarkWhole checks a map's file, and changes it in place to say that all of the layer's data is present.
func MarkWhole(encoded []byte) error {
	if _, err := ParseReferences(encoded); err != nil {
		return err
	}
	header, _ := parseHeader(encoded) // It has just been checked.
	header.IsWhole = 1
	_, _ = binary.Encode(encoded, le, header) // It was decoded from the same bytes.
	end := len(encoded) - checksumBytes
	le.PutUint32(encoded[end:], crc32.Checksum(encoded[:end], castagnoli))
	return nil
}

// Size returns the length of the layer's data.
func (m *Map) Size() int64 { return int64(m.blocks) * BlockSize }

// IsWhole reports whether all of the layer's data was on the disk when the map was written.
func (m *Map) IsWhole() bool { return m.isWhole }

// startOfRun also takes the index that follows the last run.
func (m *Map) startOfRun(index int) int64 {
	if index*runBytes == len(m.runs) {
		return m.Size()
	}
	return int64(le.Uint32(m.runs[index*runBytes:])) * BlockSize
}

// RunAt returns the run that has an offset.
func (m *Map) RunAt(offset int64) (Run, error) {
	next := sort.Search(len(m.runs)/runBytes, func(i int) bool { return m.startOfRun(i) > offset })
	if next == 0 || offset >= m.Size() {
		return Run{}, fmt.Errorf("the layer %s has no offset %d", m.Name, offset)
	}
	start := m.startOfRun(next - 1)
	address := int64(le.Uint32(m.runs[(next-1)*runBytes+4:])) * BlockSize
	return Run{Offset: start, Length: m.startOfRun(next) - start, Address: address}, nil
}

// EachRun visits, in order, the parts of runs that make up a range of the layer.
func (m *Map) EachRun(offset, length int64, visit func(Run) error) error {
	end := offset + length
	for offset < end {
		run, err := m.RunAt(offset)
		if err != nil {
			return err
		}
		run = run.Within(offset, end)
		if err := visit(run); err != nil {
			return err
		}
		offset = run.End()
	}
	return nil
}
