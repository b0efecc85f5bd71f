package backend

import (
	"io"
	"os"

	"golang.org/x/sys/unix"

	"ramet/internal/backend/protocol"
	"ramet/internal/image/builtin"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// ImageRebuilder makes an image that an older release had from one that the project has, if it can.
// The image then stays on the disk until release is called. The name is not trusted.
type ImageRebuilder func(project, image string) (release func(), err error)

// RebuildImagesWith must come before any import.
func (s *SnapshotStore) RebuildImagesWith(rebuild ImageRebuilder) { s.rebuildImage = rebuild }

// Import implements sandbox.SnapshotStore. Nothing in an export is trusted.
func (s *SnapshotStore) Import(project, name string, r io.Reader, withMemory bool, room func(int64) error) (sandbox.Imported, error) {
	var header exportHeader
	received, err := s.dir.Import(r, &header, room)
	if err != nil {
		return sandbox.Imported{}, err
	}
	defer func() {
		for _, file := range received {
			_ = file.Close() // Put has synced the files that matter.
		}
	}()
	if len(header.Layers) > protocol.MaxLayers {
		return sandbox.Imported{}, errdefs.New(errdefs.Invalid, "a snapshot has at most %d layers", protocol.MaxLayers)
	}
	d := header.description
	members := map[string]*os.File{manifestMember: received[manifestMember]}

	if isImageName(d.Image) && builtin.VisibleTo(project, d.Image) {
		release, err := s.fetchImage(d.Image)
		if err == nil {
			defer release()
		} else if received[imageMember] == nil {
			return sandbox.Imported{}, err
		}
	}
	image, err := s.images.open(d.Image)
	if err != nil && received[imageMember] == nil && s.rebuildImage != nil {
		release, rebuildErr := s.rebuildImage(project, d.Image)
		if rebuildErr != nil {
			return sandbox.Imported{}, rebuildErr
		}
		defer release()
		image, err = s.images.open(d.Image)
	}
	if err == nil {
		defer image.Close() // This keeps the image pinned until the snapshot names it.
	}
	if err != nil || !builtin.VisibleTo(project, d.Image) {
		if received[imageMember] == nil {
			return sandbox.Imported{}, errdefs.New(errdefs.Invalid, "the snapshot's image is not on this server; export it with its image")
		}
		// An imported image stays this snapshot's own.
		d.Image = ""
		members[imageMember] = received[imageMember]
	}

	scope := scopeOf(!withMemory || !d.hasMemory())
	if scope == filesAndMemory {
		members[stateMember] = received[stateMember]
	} else {
		d.dropMemory()
	}
	d.Layers = nil
	for i, layer := range header.Layers {
		if scope.includes(layer) {
			d.addLayer(members, layer, received[layerMember(i)])
		}
	}
	if err := checkImport(d, members); err != nil {
		return sandbox.Imported{}, err
	}
	if err := s.dir.Put(name, d, members); err != nil {
		return sandbox.Imported{}, err
	}
	return sandbox.Imported{Resources: d.resources(), HasMemory: d.hasMemory(), Details: header.Details}, nil
}

// checkImport reads all the metadata of an imported snapshot's disk.
func checkImport(d description, members map[string]*os.File) error {
	for member, file := range members {
		if file == nil {
			return errdefs.New(errdefs.Invalid, "the snapshot lacks its %s", member)
		}
	}
	// A hole costs the sender nothing, but takes time to read.
	if isMostlyHole(members[manifestMember]) {
		return errdefs.New(errdefs.Invalid, "the snapshot's manifest is mostly a hole")
	}
	saved := &savedMachine{resources: d.resources(), manifest: members[manifestMember]}
	for i, layer := range d.Layers {
		saved.addLayer(layer, members[layerMember(i)])
	}
	if _, err := saved.usedByFiles(); err != nil {
		return errdefs.New(errdefs.Invalid, "%v", err)
	}
	return nil
}

func isMostlyHole(file *os.File) bool {
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return true
	}
	return stat.Size > 2*stat.Blocks*512+1<<20
}
