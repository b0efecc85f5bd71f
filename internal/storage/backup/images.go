package backup

import (
	"archive/tar"
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"ramet/internal/image/builtin"
	"ramet/internal/image/imagecache"
	"ramet/internal/image/layerdata"
)

const imagesFolder = "images"

// stagedImages are the images that a backup holds. Their pins keep the addresses of their content from being used again.
type stagedImages struct {
	cache *imagecache.Cache
	pins  *imagecache.PinSet
	// files are the names that never change, and mapped the layers whose data lies in their project's content.
	files, mapped map[string]bool
}

func newStagedImages(cache *imagecache.Cache) *stagedImages {
	return &stagedImages{cache: cache, pins: cache.NewPinSetForCopying(), files: make(map[string]bool), mapped: make(map[string]bool)}
}

// add pins some images. Of an evicted one, it first fetches all but the data.
func (s *stagedImages) add(ctx context.Context, images []string) error {
	for _, image := range images {
		if image == "" || s.files[image] {
			continue
		}
		if err := s.addOne(ctx, image); err != nil {
			return fmt.Errorf("image %s: %w", image, err)
		}
	}
	return nil
}

func (s *stagedImages) addOne(ctx context.Context, image string) error {
	isHere, err := s.pins.Fetch(ctx, image)
	if err != nil || !isHere { // What has needed a missing image has been deleted just now, or is broken already.
		return err
	}
	parts, err := builtin.PartsOf(s.cache.Path(image))
	if err != nil {
		return err
	}
	for _, file := range append(parts.Files(image), image, strings.TrimSuffix(image, builtin.Extension)+builtin.PartsExtension) {
		s.files[file] = true
	}
	for _, layer := range parts.Layers {
		s.files[layer+builtin.IndexExtension] = true
		if _, isMapped := s.cache.MapPath(layer); isMapped {
			s.mapped[layer] = true
			delete(s.files, builtin.DataFile(layer)) // It is only a copy, for an older runtime.
		}
	}
	return nil
}

// paths returns the files to link, from the data directory.
func (s *stagedImages) paths() (paths []string) {
	for file := range s.files {
		paths = append(paths, filepath.Join(imagesFolder, file))
	}
	return paths
}

// addMappedLayers adds a whole map for each layer, and the content that those maps name. It follows the tree that has the other files of the images.
func (w *Writer) addMappedLayers(ctx context.Context, images *stagedImages) error {
	if len(images.mapped) == 0 {
		return nil
	}
	byDir := make(map[string][]string)
	for _, layer := range slices.Sorted(maps.Keys(images.mapped)) {
		if err := w.addWholeMap(images.cache, layer); err != nil {
			return fmt.Errorf("layer %s: %w", layer, err)
		}
		dir := layerdata.ContentDir("", layer)
		byDir[dir] = append(byDir[dir], layer)
	}
	if err := w.beginDirectory(path.Join(imagesFolder, layerdata.ContentRoot)); err != nil {
		return err
	}
	for _, dir := range slices.Sorted(maps.Keys(byDir)) {
		if err := w.addContent(ctx, images.cache, dir, byDir[dir]); err != nil {
			return err
		}
	}
	return nil
}

func (w *Writer) addWholeMap(cache *imagecache.Cache, layer string) error {
	mapPath, _ := cache.MapPath(layer)
	encoded, err := os.ReadFile(mapPath)
	if err != nil {
		return err
	}
	if err := layerdata.MarkWhole(encoded); err != nil {
		return err
	}
	if err := w.beginFile(path.Join(imagesFolder, filepath.Base(mapPath)), 0o400, int64(len(encoded))); err != nil {
		return err
	}
	for offset := 0; offset < len(encoded); offset += maxRunBytes {
		if err := w.AddData(encoded[offset:min(offset+maxRunBytes, len(encoded))], int64(offset)); err != nil {
			return err
		}
	}
	return nil
}

// addContent adds the file of data of one project, with only the blocks that some layers name. A server makes the directory's other files anew.
func (w *Writer) addContent(ctx context.Context, cache *imagecache.Cache, dir string, layers []string) error {
	info, err := os.Stat(cache.Path(filepath.Join(dir, layerdata.DataFile)))
	if err != nil {
		return err
	}
	if err := w.beginDirectory(path.Join(imagesFolder, dir)); err != nil {
		return err
	}
	if err := w.beginFile(path.Join(imagesFolder, dir, layerdata.DataFile), 0o600, info.Size()); err != nil {
		return err
	}
	added := newBlockSet(info.Size())
	for _, layer := range layers {
		if err := w.addLayerData(ctx, cache, layer, added); err != nil {
			return fmt.Errorf("layer %s: %w", layer, err)
		}
	}
	return nil
}

func (w *Writer) addLayerData(ctx context.Context, cache *imagecache.Cache, layer string, added blockSet) error {
	whole, err := cache.OpenWhole(layer)
	if err != nil {
		return err
	}
	defer whole.Close()
	addPiece := func(piece layerdata.Run, data []byte) error { return w.AddData(data, piece.Address) }
	return whole.EachRun(func(run layerdata.Run) error {
		return added.addEach(run, func(part layerdata.Run) error { return whole.Copy(ctx, part, addPiece) })
	})
}

func (w *Writer) beginDirectory(name string) error {
	return w.out.WriteHeader(&tar.Header{Name: name, Typeflag: tar.TypeDir, Mode: 0o700, ModTime: time.Now(), Format: tar.FormatPAX})
}

// blockSet has a bit for each block of a project's content.
type blockSet []byte

func newBlockSet(bytes int64) blockSet { return make(blockSet, layerdata.BlocksFor(bytes)/8+1) }

// add reports whether the block at an address is new.
func (s blockSet) add(address int64) bool {
	block := address / layerdata.BlockSize
	bit := byte(1) << (block % 8)
	isNew := s[block/8]&bit == 0
	s[block/8] |= bit
	return isNew
}

// addEach adds a run's blocks, and visits the parts of the run that are new.
func (s blockSet) addEach(run layerdata.Run, visit func(part layerdata.Run) error) error {
	if (run.Address+run.Length)/layerdata.BlockSize/8 >= int64(len(s)) {
		return layerdata.ErrDamagedMap
	}
	for start := int64(0); start < run.Length; {
		end := start
		for end < run.Length && s.add(run.Address+end) {
			end += layerdata.BlockSize
		}
		if end > start {
			if err := visit(run.Within(run.Offset+start, run.Offset+end)); err != nil {
				return err
			}
		}
		start = end + layerdata.BlockSize
	}
	return nil
}
