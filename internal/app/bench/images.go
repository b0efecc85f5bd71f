package bench

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"net"
	"net/http/httptest"
	"runtime"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	ramet "ramet/sdk/go"
)

// randomLayer returns a layer with files of one size, ten in a directory, and the length of its tar.
func randomLayer(files, size int) (layer v1.Layer, length int) {
	var packed bytes.Buffer
	out := tar.NewWriter(&packed)
	top := rand.Text()
	// Writing to memory does not fail.
	for i := range files {
		_ = out.WriteHeader(&tar.Header{Name: fmt.Sprintf("usr/%s/package-%d/module-%d.py", top, i/10, i), Mode: 0o644, Size: int64(size)})
		_, _ = io.CopyN(out, rand.Reader, int64(size))
	}
	_ = out.Close()
	return static.NewLayer(packed.Bytes(), types.OCIUncompressedLayer), packed.Len()
}

// measureImages pulls many images that each add 1 MiB to one base of 20,000 files, from a registry of its own.
func measureImages(r *run) {
	source := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer source.Close()
	client, undo, err := r.projectReaching(source.Listener.Addr().(*net.TCPAddr).Port)
	if err != nil {
		r.notMeasured("images", err)
		return
	}
	defer undo()
	count := r.scaled(200)
	pulls := r.series(milliseconds, "%d images: each pull", count)
	layers := r.series(mebibytes, "%d images: their distinct layers, as tar", count)
	onDisk := r.series(mebibytes, "%d images: on the disk", count)

	before, err := client.ImageBytes(r.ctx)
	if err != nil {
		onDisk.add(0, err)
		return
	}
	base, distinctBytes := randomLayer(r.scaled(20000), 7000)
	for i := range count {
		own, size := randomLayer(1, mebibyte)
		distinctBytes += size
		reference := fmt.Sprintf("%s/app:%d", source.Listener.Addr(), i)
		if err := push(reference, base, own); err != nil {
			onDisk.add(0, fmt.Errorf("the benchmark's own registry has failed: %w", err))
			return
		}
		defer client.DeleteImage(context.WithoutCancel(r.ctx), reference) //nolint:errcheck // If this fails, the image is evicted in time.
		err := pulls.time(func() error {
			_, err := client.Pull(r.ctx, reference, ramet.PullOptions{})
			return err
		})
		if err != nil {
			onDisk.add(0, err)
			return
		}
	}
	after, err := client.ImageBytes(r.ctx)
	layers.add(float64(distinctBytes)/mebibyte, nil)
	onDisk.add(float64(after-before)/mebibyte, err)
}

func push(reference string, layers ...v1.Layer) error {
	parsed, err := name.ParseReference(reference)
	if err != nil {
		return err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH})
	if err != nil {
		return err
	}
	image, err = mutate.AppendLayers(image, layers...)
	if err != nil {
		return err
	}
	return remote.Write(parsed, image)
}
