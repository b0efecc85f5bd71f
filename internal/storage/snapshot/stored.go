package snapshot

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
)

// Stored is a snapshot whose description has been read.
type Stored struct {
	directory   *Directory
	name        string
	files       map[string]checksum
	description []byte
}

// Name returns the name that the snapshot is stored under.
func (s *Stored) Name() string { return s.name }

// Version returns the snapshot's own format, which may be older than the newest that this build reads.
func (s *Stored) Version() int {
	var e envelope
	_ = json.Unmarshal(s.description, &e) // Get has decoded it.
	return e.Version
}

// Description returns the encoded description, as PutDescription takes it.
func (s *Stored) Description() []byte { return s.description }

// FileNames returns the names of the snapshot's files.
func (s *Stored) FileNames() []string { return slices.Sorted(maps.Keys(s.files)) }

// FileSize returns the length of one of the snapshot's files.
func (s *Stored) FileSize(member string) int64 { return s.files[member].Size }

func (s *Stored) path(member string) string { return filepath.Join(s.directory.dir, s.name, member) }

// Open returns one of the snapshot's files, once it is known to be whole. Otherwise it returns an errdefs.BadSnapshot error.
func (s *Stored) Open(member string) (*os.File, error) {
	want, ok := s.files[member]
	if !ok {
		return nil, damaged(member, os.ErrNotExist)
	}
	path := s.path(member)
	file, err := os.Open(path)
	if err != nil {
		return nil, damaged(member, err)
	}
	if err := s.directory.verify(file, path, want); err != nil {
		_ = file.Close() // It was only read.
		return nil, damaged(member, err)
	}
	return file, nil
}
