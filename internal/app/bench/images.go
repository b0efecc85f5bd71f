package bench

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http/httptest"
	"runtime"
	"time"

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

// templates compares a built template with base: both from a pool, and both from their snapshots.
func (r *run) templates() {
	const built, plain = "ramet-bench-built", "ramet-bench-plain"
	steps := []ramet.BuildStep{{Run: "mkdir app; cd app; seq 5000 | xargs touch"}, {Env: map[string]string{"APP": "1"}}}
	for template, options := range map[string]ramet.BuildOptions{built: {Steps: steps}, plain: {From: "template:base"}} {
		if _, err := r.client.Build(r.ctx, template, options); err != nil {
			r.series(milliseconds, "template: build").add(0, err)
			return
		}
		defer r.client.DeleteTemplate(context.WithoutCancel(r.ctx), template) //nolint:errcheck // The next run replaces it.
	}
	again := r.series(milliseconds, "template: an unchanged rebuild")
	for range r.scaled(10) {
		_ = again.time(func() error {
			_, err := r.client.Build(r.ctx, built, ramet.BuildOptions{Steps: steps})
			return err
		})
	}
	compare := func(how, reference string) {
		ofBase, ofBuilt := r.cycles("base's files, "+how), r.cycles("a built template, "+how)
		for ofBase.template, ofBuilt.template = reference, built; len(ofBase.whole.Samples) < r.scaled(20) && r.ctx.Err() == nil; {
			for _, c := range []cycles{ofBase, ofBuilt} {
				r.pause(100 * time.Millisecond)
				c.once()
			}
		}
	}
	compare("no pool", plain)
	if _, err := r.client.SetPool(r.ctx, built, 4); err != nil {
		again.add(0, err)
	}
	r.pause(r.options.Settle)
	compare("pooled", "base")
}

// randomLayer has files of one size, ten in a directory.
func randomLayer(files, size int) (layer v1.Layer, length int) {
	var packed bytes.Buffer
	out, top := tar.NewWriter(&packed), rand.Text()
	for i := range files { // Writing to memory does not fail.
		_ = out.WriteHeader(&tar.Header{Name: fmt.Sprintf("usr/%s/package-%d/module-%d.py", top, i/10, i), Mode: 0o644, Size: int64(size)})
		_, _ = io.CopyN(out, rand.Reader, int64(size))
	}
	_ = out.Close()
	return static.NewLayer(packed.Bytes(), types.OCIUncompressedLayer), packed.Len()
}

// images pulls many that add 1 MiB to one base of 20,000 files, from a registry of its own.
func (r *run) images() {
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
	before, err := client.ImageBytes(r.ctx)
	base, distinct := randomLayer(r.scaled(20000), 7000)
	for i := 0; i < count && err == nil; i++ {
		own, size := randomLayer(1, mebibyte)
		reference := fmt.Sprintf("%s/app:%d", source.Listener.Addr(), i)
		if distinct += size; push(reference, base, own) != nil {
			err = errors.New("the benchmark's own registry has failed")
			break
		}
		defer client.DeleteImage(context.WithoutCancel(r.ctx), reference) //nolint:errcheck // It is evicted otherwise.
		err = pulls.time(func() error {
			_, err := client.Pull(r.ctx, reference, ramet.PullOptions{})
			return err
		})
	}
	after, measureErr := client.ImageBytes(r.ctx)
	r.series(mebibytes, "%d images: their distinct layers, as tar", count).add(float64(distinct)/mebibyte, nil)
	r.series(mebibytes, "%d images: on the disk", count).add(float64(after-before)/mebibyte, errors.Join(err, measureErr))
}

func push(reference string, layers ...v1.Layer) error {
	parsed, parseErr := name.ParseReference(reference)
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH})
	if err = errors.Join(parseErr, err); err == nil {
		image, err = mutate.AppendLayers(image, layers...)
	}
	if err != nil {
		return err
	}
	return remote.Write(parsed, image)
}
