package test

import (
	"archive/tar"
	"bytes"
	"cmp"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

const registryHost = "registry.ok.test"

// testRegistry is a real one on the test's internet. What is under private/ needs a login.
type testRegistry struct {
	t     *testing.T
	w     *internet
	inner http.Handler
}

func (w *internet) serveRegistry() *testRegistry {
	r := &testRegistry{w.t, w, registry.New(registry.Logger(log.New(io.Discard, "", 0)))}
	w.name(registryHost, "A "+siteA)
	w.web.HandleFunc(registryHost+"/v2/", func(out http.ResponseWriter, request *http.Request) {
		user, password, _ := request.BasicAuth()
		switch path := request.URL.Path; {
		case (path == "/v2/" || strings.HasPrefix(path, "/v2/private/")) && user+":"+password != "team:s3cret":
			out.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			out.WriteHeader(http.StatusUnauthorized)
		case strings.HasPrefix(path, "/v2/redirected/blobs/"):
			http.Redirect(out, request, "https://wiki.corp.test/", http.StatusFound)
		case strings.HasPrefix(path, "/v2/damaged/blobs/"):
			whole := httptest.NewRecorder()
			if r.inner.ServeHTTP(whole, request); whole.Body.Len() > 2000 {
				whole.Body.Bytes()[4] ^= 1 // in gzip's time stamp, so that only the digest tells
			}
			_, _ = whole.Body.WriteTo(out)
		default:
			r.inner.ServeHTTP(out, request)
		}
	})
	return r
}

// RoundTrip lets the test push without a network.
func (r *testRegistry) RoundTrip(request *http.Request) (*http.Response, error) {
	answer := httptest.NewRecorder()
	request = request.Clone(request.Context())
	request.Body = cmp.Or(request.Body, io.ReadCloser(http.NoBody))
	r.inner.ServeHTTP(answer, request)
	response := answer.Result()
	response.Request = request
	return response, nil
}

// push returns the image's reference.
func (r *testRegistry) push(repository string, image v1.Image) string {
	r.t.Helper()
	reference, err := name.ParseReference(registryHost + "/" + repository)
	must(r.t, err)
	must(r.t, remote.Write(reference, image, remote.WithTransport(r)))
	return registryHost + "/" + repository
}

// member is an entry of a layer. A regular file's content is its Linkname.
type member = tar.Header

func file(name, content string) member {
	return member{Name: name, Typeflag: tar.TypeReg, Mode: 0o644, Linkname: content}
}

func dir(name string) member { return member{Name: name + "/", Typeflag: tar.TypeDir, Mode: 0o755} }

func link(kind byte, name, target string) member {
	return member{Name: name, Typeflag: kind, Linkname: target, Mode: 0o644}
}

func tarOf(t *testing.T, members ...member) []byte {
	var packed bytes.Buffer
	out := tar.NewWriter(&packed)
	for _, m := range members {
		var content string
		if m.ModTime = cmp.Or(m.ModTime, time.Unix(1700000000, 0)); m.Typeflag == tar.TypeReg {
			content, m.Linkname, m.Size = m.Linkname, "", int64(len(m.Linkname))
		}
		must(t, out.WriteHeader(&m))
		must(t, errorOf(io.WriteString(out, content)))
	}
	must(t, out.Close())
	return packed.Bytes()
}

func layerOf(t *testing.T, packed []byte, options ...tarball.LayerOption) v1.Layer {
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed)), nil }, append(options, tarball.WithCompressedCaching)...)
	must(t, err)
	return layer
}

// busybox is a system without bash, Python or a shared C library.
func busybox(t *testing.T) v1.Layer {
	program := file("bin/busybox", string(readFile(t, "/bin/busybox")))
	program.Mode = 0o755
	members := []member{dir("bin"), program, file("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1234:99::/srv:/bin/sh\n"), file("etc/group", "staff:x:99:\n")}
	for applet := range strings.FieldsSeq("sh cat ls id find stat sha256sum sort mkdir rm ln chmod sleep httpd wget head touch date xargs wc dd nproc") {
		members = append(members, link(tar.TypeSymlink, "bin/"+applet, "busybox"))
	}
	return layerOf(t, tarOf(t, members...))
}

func imageOf(t *testing.T, config v1.Config, layers ...v1.Layer) v1.Image {
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: config, RootFS: v1.RootFS{Type: "layers"}})
	must(t, err)
	image, err = mutate.AppendLayers(image, layers...)
	must(t, err)
	return image
}
