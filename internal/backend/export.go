package backend

import (
	"context"
	"encoding/json"
	"io"
	"os"

	"ramet/internal/sandbox"
	"ramet/internal/storage/snapshot"
)

// exportHeader describes a snapshot that leaves the server. An export never holds a runtime's programs.
type exportHeader struct {
	description
	Details json.RawMessage `json:"details"`
}

// Export implements sandbox.SnapshotStore.
func (s *SnapshotStore) Export(ctx context.Context, name string, details []byte, options sandbox.ExportOptions) (_ func(io.Writer) error, err error) {
	var d description
	stored, err := s.dir.Get(name, &d)
	if err != nil {
		return nil, err
	}
	if !options.WithMemory {
		d.dropMemory()
	}
	saved := &savedMachine{resources: d.resources()}
	defer func() {
		if err != nil {
			saved.close()
		}
	}()
	if err := saved.openWithoutImage(stored, d); err != nil {
		return nil, err
	}
	switch {
	case d.Image == "":
		saved.image, err = stored.Open(imageMember)
	case !options.WithoutImage:
		saved.image, err = s.openWholeImage(d.Image)
	}
	if err != nil {
		return nil, err
	}
	if saved.isMicroVM() && !saved.HasMemory() {
		if err := s.runtime.scrubDisk(ctx, saved); err != nil {
			return nil, err
		}
	}
	parts, err := saved.liveParts(s.scratchDir)
	if err != nil {
		return nil, err
	}
	d.Layers = saved.layout
	return func(w io.Writer) error {
		defer saved.close()
		return s.dir.Export(w, exportHeader{description: d, Details: details}, saved.members(), parts)
	}, nil
}

// openWithoutImage opens what the sandbox itself has written.
func (s *savedMachine) openWithoutImage(stored *snapshot.Stored, d description) (err error) {
	s.manifest, err = stored.Open(manifestMember)
	if err != nil {
		return err
	}
	return s.openStateAndLayers(stored, d)
}

// members returns the files by their names in an export.
func (s *savedMachine) members() map[string]*os.File {
	members := map[string]*os.File{manifestMember: s.manifest}
	if s.state != nil {
		members[stateMember] = s.state
	}
	if s.image != nil {
		members[imageMember] = s.image
	}
	for i, layer := range s.layers {
		members[layerMember(i)] = layer
	}
	return members
}
