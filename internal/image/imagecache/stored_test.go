package imagecache

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"testing"

	"ramet/internal/image/builtin"
	"ramet/internal/image/layerdata"
)

// fetchWithoutSync leaves an image of one file as a fetcher does that is killed just after its last download.
func (h *host) fetchWithoutSync(file int) (image, layer string) {
	layer = layerNameOf("p", []int{file})
	image = h.pull("p", []int{file})
	index, err := os.ReadFile(h.cache.Path(layer + builtin.IndexExtension))
	must(h.t, err)
	must(h.t, h.cache.contents.of(layer).Remove(layer))
	pins := h.cache.NewPinSet("p")
	defer pins.Close()
	must(h.t, pins.MapLazily(layer, bytes.NewReader(index)))
	filler, err := layerdata.OpenFiller(h.cache.Path(layer + layerdata.MapExtension))
	must(h.t, err)
	defer filler.Close()
	must(h.t, filler.Fill(0, bytes.Repeat([]byte{byteOf(file)}, fileBytes)))
	return image, layer
}

func TestDataThatIsSaidToBeOnTheDiskOutlastsABoot(t *testing.T) {
	for name, relyOnDisk := range map[string]func(c *Cache, image string) error{
		"leaving the store": func(c *Cache, _ string) error {
			_, err := c.DiscardLazy()
			return err
		},
		"pulling ahead": func(c *Cache, image string) error {
			return c.NewPinSet("p").FetchData(context.Background(), image)
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t, 100)
			defer h.close()
			image, layer := h.fetchWithoutSync(1)
			must(t, relyOnDisk(h.cache, image))
			must(t, os.WriteFile(filepath.Join(layerdata.ContentDir(h.dir, layer), "boot"), []byte("an earlier boot"), 0o600))
			h.restart()

			whole, err := h.cache.OpenWhole(layer)
			must(t, err)
			defer whole.Close()
			if !whole.layer.IsPresent(0, fileBytes) {
				t.Fatal("the layer needs the store again")
			}
			must(t, checkImage(h.cache, image, []int{1}))
		})
	}
}
