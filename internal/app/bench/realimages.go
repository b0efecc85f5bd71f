package bench

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http/httptest"
	"time"

	"ramet/internal/app/bench/realimage"
	"ramet/internal/app/bench/remote"
	"ramet/internal/image/builtin"
	"ramet/internal/network/egress"
	ramet "ramet/sdk/go"
)

// realTemplate has Debian, Python and its data libraries.
const realTemplate = "code-interpreter"

// openRealTree has the server build the template first, if need be. It needs a server on this host.
func openRealTree(r *run) (*realimage.Tree, error) {
	built, err := r.create(r.client, ramet.CreateOptions{Template: realTemplate})
	if err != nil {
		return nil, err
	}
	r.discard(built)
	image := builtin.Recipes[realTemplate].Cached()
	if image == "" {
		return nil, errors.New(notLocal)
	}
	return realimage.OpenTree(r.ctx, image)
}

func portOf(listener net.Listener) int { return listener.Addr().(*net.TCPAddr).Port }

// measureSimilarImages pulls images that have 95% of their files in common, and no layer.
func measureSimilarImages(r *run) {
	const name = "similar images"
	tree, err := openRealTree(r)
	if err != nil {
		r.notMeasured(name, err)
		return
	}
	defer tree.Close()
	tree.Vary(20)
	r.fail(name, pullSimilarImages(r, &realimage.Registry{Tree: tree}))
}

func pullSimilarImages(r *run, registry *realimage.Registry) error {
	source := httptest.NewServer(registry)
	defer source.Close()
	client, undo, err := r.projectReaching(portOf(source.Listener))
	if err != nil {
		return err
	}
	defer undo()
	before, err := client.ImageBytes(r.ctx)
	if err != nil {
		return err
	}
	count := r.scaled(40)
	files, bytes := registry.Tree.Size()
	pulls := r.series(milliseconds, "%d similar images of %d files: each pull, without compression", count, files)
	for build := range count {
		if err := registry.AddPlain(build); err != nil {
			return err
		}
		reference := fmt.Sprintf("%s/similar:%d", source.Listener.Addr(), build)
		defer client.DeleteImage(context.WithoutCancel(r.ctx), reference) //nolint:errcheck // If this fails, the image is evicted in time.
		if err := pulls.time(func() error { return pullImage(r, client, reference) }); err != nil {
			return err
		}
	}
	after, err := client.ImageBytes(r.ctx)
	unpacked := r.series(mebibytes, "%d similar images: their unpacked sum", count)
	unpacked.add(float64(count)*float64(bytes)/mebibyte, nil)
	onDisk := r.series(mebibytes, "%d similar images: on the disk", count)
	onDisk.add(float64(after-before)/mebibyte, err)
	r.judgeRatio(onDisk, unpacked, atMost(1.0/8))
	return compareWarmReads(r, client, fmt.Sprintf("%s/similar:%d", source.Listener.Addr(), count-1), "the last similar image")
}

func pullImage(r *run, client *ramet.Client, reference string) error {
	_, err := client.Pull(r.ctx, reference, ramet.PullOptions{})
	return err
}

// compareWarmReads reads all of /usr in an image, in turns with the built-in template, whose files lie in one plain file.
func compareWarmReads(r *run, client *ramet.Client, reference, name string) error {
	pulled, err := r.create(client, ramet.CreateOptions{Image: reference})
	if err != nil {
		return err
	}
	defer r.discard(pulled)
	plain, err := r.create(r.client, ramet.CreateOptions{Template: realTemplate})
	if err != nil {
		return err
	}
	defer r.discard(plain)
	readAll := func(sandbox *ramet.Sandbox) error {
		return r.expect(sandbox, "find /usr -type f -readable -exec cat {} + >/dev/null && echo read", "read\n")
	}
	if err := errors.Join(readAll(pulled), readAll(plain)); err != nil {
		return err
	}
	subject := r.series(milliseconds, "%s: reading all of /usr, warm", name)
	control := r.series(milliseconds, "%s: the same in the built-in template", name)
	for range r.turns(5) {
		subject.sample(func() error { return readAll(pulled) })
		control.sample(func() error { return readAll(plain) })
	}
	return nil
}

// The registry and the object store are this far away.
const (
	linkBitsPerSecond = 1e9
	linkRoundTrip     = 10 * time.Millisecond
)

// transfers are the times of some work, and the bytes that it has downloaded.
type transfers struct{ time, bytes *Series }

func newTransfers(r *run, name string) transfers {
	return transfers{time: r.series(milliseconds, "%s", name), bytes: r.series(mebibytes, "%s: downloaded", name)}
}

// sampleTransfer also counts the bytes that come just after the work, such as those of a prefetch.
func sampleTransfer(r *run, series transfers, link *remote.Link, work func() error) error {
	before := link.Downloaded()
	err := series.time.time(work)
	r.sleep(time.Second)
	series.bytes.add(float64(link.Downloaded()-before)/mebibyte, err)
	return err
}

// measureLazyImages compares a whole pull with the first command on a server that has an image only in its object store.
func measureLazyImages(r *run) {
	const name = "lazy images"
	tree, err := openRealTree(r)
	if err != nil {
		r.notMeasured(name, err)
		return
	}
	defer tree.Close()
	r.fail(name, compareLazyWithWhole(r, &realimage.Registry{Tree: tree}))
}

func compareLazyWithWhole(r *run, registry *realimage.Registry) error {
	if err := registry.AddCompressed(0); err != nil {
		return err
	}
	source := httptest.NewServer(registry)
	defer source.Close()
	link, err := remote.NewLink(source.Listener.Addr().String(), linkBitsPerSecond, linkRoundTrip)
	if err != nil {
		return err
	}
	defer link.Close()
	reference := fmt.Sprintf("%s/real:0", link.Addr())
	whole := newTransfers(r, "a real image: a whole pull")
	if err := pullWhole(r, whole, link, reference); err != nil {
		return err
	}
	return startLazily(r, whole, link, reference)
}

func pullWhole(r *run, whole transfers, link *remote.Link, reference string) error {
	client, undo, err := r.projectReaching(portOf(link))
	if err != nil {
		return err
	}
	defer undo()
	for range r.turns(3) {
		if err := sampleTransfer(r, whole, link, func() error { return pullImage(r, client, reference) }); err != nil {
			return err
		}
		if err := client.DeleteImage(r.ctx, reference); err != nil {
			return err
		}
	}
	return nil
}

func startLazily(r *run, whole transfers, registry *remote.Link, reference string) error {
	bucket := httptest.NewServer(new(remote.Bucket))
	defer bucket.Close()
	link, err := remote.NewLink(bucket.Listener.Addr().String(), linkBitsPerSecond, linkRoundTrip)
	if err != nil {
		return err
	}
	defer link.Close()
	server, err := newOwnServer(r.ctx, "--image-store", "s3://bench/images", "--image-store-endpoint", "http://"+link.Addr().String(),
		"--image-store-region", "local", "--egress-open", fmt.Sprintf("%s:%d", egress.HostName, portOf(registry)))
	if err != nil {
		return err
	}
	defer server.close()
	conversion := r.series(milliseconds, "a real image: a pull with its upload to the object store")
	if err := conversion.time(func() error { return pullImage(r, server.client, reference) }); err != nil {
		return err
	}
	_ = registry.Close() // From here on, only the store can give the image back.
	start := func() error { return importNumPy(r, server.client, reference) }

	// No sandbox has run on the image yet, so the store has nothing to prefetch.
	first := newTransfers(r, "a real image: create and import numpy, from the store, in the first start anywhere")
	later := newTransfers(r, "a real image: create and import numpy, from the store")
	for turn := range 1 + r.turns(5) {
		if err := server.restartWithoutImages(r.ctx); err != nil {
			return err
		}
		r.sleep(r.options.Settle)
		series := later
		if turn == 0 {
			series = first
		}
		if err := sampleTransfer(r, series, link, start); err != nil {
			return err
		}
	}
	for _, series := range []transfers{first, later} {
		r.judgeRatio(series.time, whole.time, atMost(1.0/8))
		r.judgeRatio(series.bytes, whole.bytes, atMost(0.15))
	}
	stored := r.series(milliseconds, "a real image: create and import numpy, from the disk")
	for range r.turns(5) {
		stored.sample(start)
	}
	return compareWarmReads(r, server.client, reference, "a lazy image")
}

// importNumPy leaves its sandbox running.
func importNumPy(r *run, client *ramet.Client, reference string) error {
	created, err := r.create(client, ramet.CreateOptions{Image: reference})
	if err != nil {
		return err
	}
	return r.expect(created, "python -c 'import numpy; print(numpy.arange(4).sum())'", "6\n")
}
