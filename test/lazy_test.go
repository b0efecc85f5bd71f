package test

import (
	"archive/tar"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"ramet/internal/sys/cgroup"
	ramet "ramet/sdk/go"
	"ramet/test/services"
)

// faultyBucket is as much of S3 as a server uses. A test can hold up its downloads, or damage them.
type faultyBucket struct {
	url     string
	objects sync.Map
	// While gate is locked, downloads wait, and are counted in waiting.
	gate       sync.RWMutex
	waiting    atomic.Int64
	isDamaging atomic.Bool
}

func newFaultyBucket(t *testing.T) *faultyBucket {
	useS3Keys(t)
	b := new(faultyBucket)
	server := httptest.NewServer(b)
	t.Cleanup(server.Close)
	b.url = strings.Replace(server.URL, "127.0.0.1", "localhost", 1) // The fetcher has to look the name up in its jail.
	return b
}

func (b *faultyBucket) flags() []string {
	return []string{"--image-store", "s3://bucket/images", "--image-store-endpoint", b.url, "--image-store-region", "here"}
}

func (b *faultyBucket) ServeHTTP(out http.ResponseWriter, request *http.Request) {
	if request.Method == http.MethodPut {
		object, _ := io.ReadAll(request.Body)
		b.objects.Store(request.URL.Path, object)
		return
	}
	stored, found := b.objects.Load(request.URL.Path)
	if !found {
		out.WriteHeader(http.StatusNotFound)
		return
	}
	object := slices.Clone(stored.([]byte))
	out.Header().Set("Last-Modified", time.Now().UTC().Format(http.TimeFormat))
	out.Header().Set("Content-Length", itoa(len(object)))
	if request.Method != http.MethodGet {
		return
	}
	if strings.Contains(request.URL.Path, "/owners/") { // The server reads its token at moments of its own.
		_, _ = out.Write(object)
		return
	}
	b.waiting.Add(1)
	b.gate.RLock()
	b.waiting.Add(-1)
	b.gate.RUnlock()
	if b.isDamaging.Load() {
		object[len(object)/2] ^= 1
	}
	_, _ = out.Write(object)
}

// lazyTest is a server that has got its one image from the bucket.
type lazyTest struct {
	*testing.T
	s      *testServer
	bucket *faultyBucket
	image  string
	// sums has the line that sha256sum prints for each of the image's large files.
	sums []string
}

const (
	lazyFiles     = 7
	lazyFileBytes = 4 << 20
)

// newLazyImage starts no server.
func newLazyImage(t *testing.T) *lazyTest {
	lazy := &lazyTest{T: t, bucket: newFaultyBucket(t)}
	random := rand.NewChaCha8([32]byte{})
	layers := []v1.Layer{busybox(t), static.NewLayer(tarOf(t, file("small", "old\n")), types.OCIUncompressedLayer)}
	for i := range lazyFiles { // Each has a layer to itself, so that reading one brings nothing of another.
		content := make([]byte, lazyFileBytes)
		_, _ = random.Read(content)
		name := "large" + itoa(i)
		large := member{Name: name, Typeflag: tar.TypeReg, Mode: 0o644, Linkname: string(content)}
		layers = append(layers, static.NewLayer(tarOf(t, large), types.OCIUncompressedLayer))
		lazy.sums = append(lazy.sums, fmt.Sprintf("%x  /%s", sha256.Sum256(content), name))
	}
	dir := t.TempDir()
	must(t, errorOf(layout.Write(dir, mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: imageOf(t, v1.Config{}, layers...)}))))
	lazy.image = "oci:" + dir
	return lazy
}

func newLazyTest(t *testing.T) *lazyTest {
	lazy := newLazyImage(t)
	lazy.s = startServerProcess(t, lazy.bucket.flags()...)
	return lazy
}

func (t *lazyTest) restartWithoutImages() {
	t.s.stopNow()
	t.s.loseImages()
	t.s.startProcess(t.bucket.flags()...)
}

func sumOfLarge(index int) string { return "sha256sum /large" + itoa(index) }

// startHeldRead begins to read a large file, and returns once that read waits for the bucket.
func (t *lazyTest) startHeldRead(b *box, index int) (id string, release func()) {
	t.bucket.gate.Lock()
	release = sync.OnceFunc(t.bucket.gate.Unlock)
	t.Cleanup(release)
	id = b.start(ramet.Command{Line: sumOfLarge(index)})
	eventually(t.T, "the read waits for the bucket", func() bool { return t.bucket.waiting.Load() > 0 })
	return id, release
}

func (t *lazyTest) fetcher() string {
	t.Helper()
	fetchers := processesOf(t.s.dataDir, cgroup.Fetcher)
	equal(t.T, len(fetchers), 1)
	return fetchers[0]
}

func TestLazyImages(outer *testing.T) {
	t := newLazyTest(outer)
	s := t.s
	b := s.box(ramet.CreateOptions{Image: t.image})
	b.pause()
	t.restartWithoutImages()

	// A resume gets the metadata, and then only what is read.
	equal(outer, b.run("cat /bin/busybox >/dev/null; "+sumOfLarge(0)), t.sums[0])
	atMost(outer, "the bytes that were fetched", s.imageDataBytes(), 2*lazyFileBytes)

	// The fetcher has no privilege, and sees neither the host's files nor a secret in plain.
	equal(outer, s.script(t.fetcher(), "ls root; cat task/*/status | grep -E '^(CapPrm|Seccomp):' | sort -u"), "etc\nimages\nCapPrm:\t0000000000000000\nSeccomp:\t2")
	contains(outer, s.script(t.fetcher(), "touch root/images/new 2>&1 || true"), "Read-only")
	equal(outer, s.script(t.fetcher(), "cat cmdline environ root/images/*.chunks | grep -c "+services.SecretKey+" || true"), "0")

	// A damaged chunk is an I/O error, and leaves nothing behind.
	t.bucket.isDamaging.Store(true)
	failed := b.exec(ramet.Command{Line: "head -c 1 /large1"})
	equal(outer, failed.Stdout, "")
	contains(outer, failed.Stderr, "Input/output error")
	equal(outer, []any{failed.Outcome, failed.ExitCode}, []any{ramet.ImageFailed, 1})
	contains(outer, failed.Detail, "damaged in the object store")
	swallowed := b.exec(ramet.Command{Line: "head -c 1 /large1 || true"})
	equal(outer, []any{swallowed.Outcome, swallowed.ExitCode}, []any{ramet.ImageFailed, 74})
	refused(outer, errorOf(b.sandbox.Files().Read(bounded(outer), "/large1")), ramet.ImageUnavailable, "damaged")
	t.bucket.isDamaging.Store(false)
	equal(outer, b.run(sumOfLarge(1)), t.sums[1])

	// A read outlasts its fetcher.
	id, release := t.startHeldRead(b, 2)
	must(outer, syscall.Kill(pidOf(t.fetcher()), syscall.SIGKILL))
	release()
	equal(outer, b.finish(id).Stdout, t.sums[2]+"\n")

	// A read goes on without the server.
	id, release = t.startHeldRead(b, 3)
	s.kill()
	release()
	eventually(outer, "the fetcher has stored most of the file", func() bool { return s.imageDataBytes() >= 4*lazyFileBytes })
	s.startProcess(t.bucket.flags()...)
	equal(outer, b.finish(id).Stdout, t.sums[3]+"\n")
	t.fetcher()

	// A read goes on in each copy, after a fork and a pause in its middle.
	id, release = t.startHeldRead(b, 4)
	time.AfterFunc(50*time.Millisecond, release)
	child := b.fork(1)[0]
	b.pause()
	equal(outer, child.finish(id).Stdout, t.sums[4]+"\n")
	equal(outer, b.finish(id).Stdout, t.sums[4]+"\n")
	if !soaking {
		return
	}

	// A mapped page that cannot be fetched is a bus error.
	must(outer, errorOf(b.files().Write(bounded(outer), "/touch-page", buildPageToucher(outer))))
	t.bucket.isDamaging.Store(true)
	contains(outer, b.exec(ramet.Command{Line: "chmod +x /touch-page; /touch-page </large6; echo $?"}).Stdout, itoa(128+int(syscall.SIGBUS)))
	t.bucket.isDamaging.Store(false)
	b.run("/touch-page </large6")

	// A diff and a build read what no sandbox has.
	b.run("rm /small; echo new >/small")
	diff, err := s.Diff(bounded(outer), ramet.Ref{}, b.sandbox.Now(), ramet.DiffOptions{Paths: []string{"/small"}})
	must(outer, err)
	contains(outer, diff.Changes[0].Patch, "-old\n+new")
	s.buildFrom("copied", "FROM "+t.image+" AS whole\nFROM whole\nCOPY --from=whole /large5 /copy\nRUN sha256sum /copy >/sum")
	equal(outer, s.box(ramet.CreateOptions{Template: "copied"}).run("cat /sum"), strings.Replace(t.sums[5], "large5", "copy", 1))

	// A pull brings all the data.
	s.deleteSandboxes()
	t.restartWithoutImages()
	must(outer, errorOf(s.Pull(bounded(outer), t.image, ramet.PullOptions{})))
	t.bucket.isDamaging.Store(true)
	equal(outer, s.box(ramet.CreateOptions{Image: t.image}).run("sha256sum /large*"), strings.Join(t.sums, "\n"))
}

// buildPageToucher returns a program that maps its standard input, and reads the first page.
func buildPageToucher(t *testing.T) []byte {
	program := t.TempDir() + "/program"
	gcc := exec.Command("gcc", "-static", "-s", "-o", program, "-x", "c", "-")
	gcc.Stdin = strings.NewReader("#include <sys/mman.h>\nint main(void) { *(volatile char *)mmap(0, 4096, PROT_READ, MAP_PRIVATE, 0, 0); }")
	must(t, gcc.Run())
	return readFile(t, program)
}

// imageDataBytes returns the disk space of the content of a server's only project.
func (s *testServer) imageDataBytes() int64 {
	info, err := os.Stat(glob(s.dataDir + "/images/content/*/data")[0])
	must(s.t, err)
	return allocatedBytes(info)
}
