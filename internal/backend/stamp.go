package backend

import "ramet/internal/storage/diskmeta"

// DiskStamp implements sandbox.Snapshot.
func (s *snapshot) DiskStamp() uint64 {
	if s.manifest == nil {
		return 0
	}
	manifest, err := diskmeta.ReadManifest(s.manifest, len(s.diskLayers()))
	if err != nil { // It is a microVM's, or an older runtime's.
		return 0
	}
	return manifest.Root.Stamp
}
