package contentstore

import (
	"bytes"
	"fmt"
	"os"

	"ramet/internal/image/layerdata"
	"ramet/internal/sys/hostfile"
)

// MakeWhole replaces a lazy map by a whole one if all of its data has come, and reports whether the map is whole now.
// Until then, the host's next boot forgets the blocks that their filler has not synced. The caller keeps the layer from being removed.
func (s *Store) MakeWhole(layer string) (isWhole bool, _ error) {
	layerMap, err := readMap(s.mapPath(layer))
	if err != nil {
		return false, err
	}
	if layerMap.IsWhole() {
		return true, nil
	}
	content, err := layerdata.OpenContent(s.dir)
	if err != nil {
		return false, err
	}
	defer content.Close()
	reader := layerdata.Layer{Map: layerMap, Content: content}
	if !reader.IsPresent(0, reader.Size()) {
		return false, nil
	}
	if err := content.Data.Sync(); err != nil {
		return false, err
	}
	if err := s.markWhole(layer); err != nil {
		return false, err
	}
	return true, nil
}

func (s *Store) markWhole(layer string) error {
	encoded, err := readAsWhole(s.mapPath(layer))
	if err != nil {
		return err
	}
	draft, err := s.writeDraft(encoded)
	if err != nil {
		return err
	}
	defer removeDraft(draft)
	if err := os.Rename(draft, s.mapPath(layer)); err != nil {
		return err
	}
	return hostfile.Sync(s.imagesDir)
}

// readAsWhole returns the file that a map would have if it were whole.
func readAsWhole(mapPath string) ([]byte, error) {
	encoded, err := os.ReadFile(mapPath)
	if err != nil {
		return nil, err
	}
	return encoded, layerdata.MarkWhole(encoded)
}

// checkSameBlocks keeps a lazy map from being replaced by one that names other blocks than the ledger has counted for it.
func checkSameBlocks(lazyPath string, whole []byte) error {
	expected, err := readAsWhole(lazyPath)
	if err != nil {
		return err
	}
	if !bytes.Equal(whole, expected) {
		return fmt.Errorf("the layer has other files than its index in the object store names: %w", layerdata.ErrDamagedMap)
	}
	return nil
}
