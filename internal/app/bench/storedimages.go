package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"

	ramet "ramet/sdk/go"
)

// storedImages are images that each add one small file to the same base.
type storedImages struct {
	*run
	project  *ramet.Client
	registry string
	base     v1.Layer
}

// measureStoredImages compares a server that has thousands of unused images with one that has a single image.
func measureStoredImages(r *run) {
	source := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer source.Close()
	client, undo, err := r.projectReaching(source.Listener.Addr().(*net.TCPAddr).Port)
	if err != nil {
		r.notMeasured("stored images", err)
		return
	}
	defer undo()
	base, _ := randomLayer(r.scaled(30000), 100)
	s := &storedImages{run: r, project: client, registry: source.Listener.Addr().String(), base: base}
	count := r.scaled(5000)
	defer s.deleteAll(count)
	r.fail("stored images", s.measure(count))
}

func (s *storedImages) measure(count int) error {
	if err := s.pushAll(count); err != nil {
		return fmt.Errorf("the benchmark's own registry has failed: %w", err)
	}
	// The server keeps a booted copy of an image that has just been used, so a first create and a later one do different work.
	samples := min(s.scaled(100), count-1)
	firstOfFew := s.series(milliseconds, "two images stored: the first create from one")
	laterOfFew := s.series(milliseconds, "one image stored: a create from it")
	if err := s.pull(0); err != nil {
		return err
	}
	for i := 1; i <= samples; i++ {
		if err := s.pull(i); err != nil {
			return err
		}
		s.sampleCreate(firstOfFew, i)
		if err := s.project.DeleteImage(s.ctx, s.reference(i)); err != nil {
			return err
		}
	}
	s.sampleLaterCreates(laterOfFew, samples)
	memoryOfFew := s.settledServerMemory()

	storing := s.series(milliseconds, "%d images that differ by a file: pulling all, four at a time", count)
	if err := storing.time(func() error { return inParallel(count, s.pull) }); err != nil {
		return nil // The series has the error.
	}
	s.addMemory(count, memoryOfFew)
	firstOfMany := s.series(milliseconds, "%d images stored: the first create from one", count)
	laterOfMany := s.series(milliseconds, "%d images stored: a create from one", count)
	for i := 1; i <= samples; i++ {
		s.sampleCreate(firstOfMany, i*(count-1)/samples)
	}
	s.sampleLaterCreates(laterOfMany, samples)
	s.judgeRatio(firstOfMany, firstOfFew, atMost(1.2))
	s.judgeRatio(laterOfMany, laterOfFew, atMost(1.2))

	s.series(milliseconds, "%d images stored: ramet df", count).sample(func() error {
		_, err := s.project.DiskUsage(s.ctx, ramet.DiskOptions{})
		return err
	})
	s.series(milliseconds, "%d images stored: ramet prune", count).sample(func() error {
		_, err := s.project.Prune(s.ctx, ramet.PruneOptions{})
		return err
	})
	return nil
}

func (s *storedImages) reference(index int) string {
	return fmt.Sprintf("%s/stored:%d", s.registry, index)
}

// inParallel calls work with each index below count, four at a time. It ends early after an error.
func inParallel(count int, work func(index int) error) error {
	group, ctx := errgroup.WithContext(context.Background())
	group.SetLimit(4)
	for i := 0; i < count && ctx.Err() == nil; i++ {
		group.Go(func() error { return work(i) })
	}
	return group.Wait()
}

func (s *storedImages) pushAll(count int) error {
	for i := range count {
		own, _ := randomLayer(1, 100)
		if err := errors.Join(s.ctx.Err(), push(s.reference(i), s.base, own)); err != nil {
			return err
		}
	}
	return nil
}

func (s *storedImages) pull(index int) error {
	_, err := s.project.Pull(s.ctx, s.reference(index), ramet.PullOptions{})
	return err
}

func (s *storedImages) deleteAll(count int) {
	_ = inParallel(count, func(index int) error {
		_ = s.project.DeleteImage(context.WithoutCancel(s.ctx), s.reference(index)) // If this fails, the image is evicted in time.
		return nil
	})
}

func (s *storedImages) sampleCreate(series *Series, index int) {
	var made []*ramet.Sandbox
	series.sample(func() error {
		sandbox, err := s.create(s.project, ramet.CreateOptions{Image: s.reference(index)})
		if err == nil {
			made = append(made, sandbox)
		}
		return err
	})
	s.removeAll(made)
}

func (s *storedImages) sampleLaterCreates(series *Series, samples int) {
	s.sampleCreate(new(Series), 0)
	for range samples {
		s.sampleCreate(series, 0)
	}
}

// settledServerMemory returns the MiB of the server's own memory, once it has dropped the merged base. It is zero if the server cannot be found.
func (s *storedImages) settledServerMemory() float64 {
	s.sleep(min(15*time.Second, 10*s.options.Settle))
	servers := serverProcesses()
	if len(servers) != 1 {
		return 0
	}
	return memoryOf(servers, "Anonymous")
}

func (s *storedImages) addMemory(count int, before float64) {
	const limitMiB = 100
	after := s.settledServerMemory()
	if before == 0 || after == 0 {
		s.notMeasured("the server's memory for stored images", "that takes root, and exactly one server on this host")
		return
	}
	series := s.series(mebibytes, "%d unused images: the server's memory for them", count)
	series.add(after-before, nil)
	s.judge(series, 1, "MiB", atMost(limitMiB))
}

// serverProcesses returns the directories in /proc of the servers on this host.
func serverProcesses() []string {
	processes, _ := filepath.Glob("/proc/[0-9]*") // The pattern is well formed.
	return slices.DeleteFunc(processes, func(dir string) bool {
		line, _ := os.ReadFile(dir + "/cmdline")
		arguments := strings.Split(string(line), "\x00")
		return len(arguments) < 2 || filepath.Base(arguments[0]) != "ramet" || arguments[1] != "serve"
	})
}
