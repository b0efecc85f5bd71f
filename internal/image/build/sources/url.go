package sources

import (
	"archive/tar"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"strings"
	"time"
	"unicode"

	"github.com/moby/buildkit/solver/pb"

	"ramet/internal/guest"
	"ramet/internal/image/build"
	"ramet/internal/sys/errdefs"
)

// urlSource is a file to download.
type urlSource struct {
	url      *url.URL
	fileName string
	// checksum is empty, or sha256:HEX.
	checksum      string
	authorization authorization
}

var validURLChecksum = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

func (c Config) parseURLSource(op *pb.SourceOp) (urlSource, error) {
	parsed, err := url.Parse(op.Identifier)
	if err != nil || parsed.Hostname() == "" {
		return urlSource{}, errdefs.New(errdefs.Invalid, "its URL is malformed")
	}
	source := urlSource{
		url:      parsed,
		fileName: safeFileName(cmp.Or(op.Attrs[pb.AttrHTTPFilename], parsed.Path)),
		checksum: op.Attrs[pb.AttrHTTPChecksum],
	}
	if source.checksum != "" && !validURLChecksum.MatchString(source.checksum) {
		return urlSource{}, errdefs.New(errdefs.Invalid, "the checksum of a URL must be sha256:HEX, and %.20q... is not", source.checksum)
	}
	source.authorization, err = c.findAuthorization(
		authSecret{id: "HTTP_AUTH_TOKEN_" + parsed.Hostname(), header: func(token string) string { return "Bearer " + token }},
		authSecret{id: "HTTP_AUTH_HEADER_" + parsed.Hostname(), header: asItIs},
	)
	return source, err
}

// safeFileName names a download as BuildKit does.
func safeFileName(name string) string {
	name = path.Base(strings.TrimSpace(name))
	if name == "." || name == ".." || name == "/" || strings.ContainsFunc(name, unicode.IsControl) {
		return "download"
	}
	return name
}

// cacheKey names one version of the file. The version is a checksum or an ETag, or empty for the last that had an ETag.
func (s urlSource) cacheKey(step build.Step, version string) string {
	return cacheKey(step, "url", s.url.String(), s.fileName, s.authorization.secretID, version)
}

// loadURL returns a state with one file. It downloads the file unless its checksum or its ETag shows that the cache has it.
func (l *Loader) loadURL(ctx context.Context, op *pb.SourceOp, step build.Step) (build.State, error) {
	source, err := l.config.parseURLSource(op)
	if err != nil {
		return nil, err
	}
	if source.checksum != "" {
		if state, found := l.cached(source.cacheKey(step, source.checksum), step); found {
			return state, nil
		}
	}
	return l.inSandbox(ctx, step, func(box *fetchSandbox) (string, error) {
		client, err := newCurl(ctx, box, source)
		if err != nil {
			return "", err
		}
		if state, found := l.findUnchanged(ctx, client, source, step); found {
			return state[0], nil
		}
		return l.download(ctx, client, source, step)
	})
}

// findUnchanged asks for the ETag of a file that has been downloaded before.
func (l *Loader) findUnchanged(ctx context.Context, client curl, source urlSource, step build.Step) (_ build.State, found bool) {
	_, hadETag := l.cached(source.cacheKey(step, ""), step)
	if source.checksum != "" || !hadETag {
		return nil, false
	}
	answer, err := client.head(ctx)
	if err != nil || answer.etag == "" { // Many servers refuse a HEAD.
		return nil, false
	}
	return l.cached(source.cacheKey(step, answer.version()), step)
}

func (l *Loader) download(ctx context.Context, client curl, source urlSource, step build.Step) (layerName string, _ error) {
	answer, err := client.get(ctx)
	if err != nil {
		return "", err
	}
	files, err := l.job.Sandboxes.OpenFiles(ctx, l.job.Project, client.box.id)
	if err != nil {
		return "", err
	}
	name, err := l.job.UnpackOutputOf(ctx, func(w io.Writer) error { return source.writeTar(ctx, w, files, answer) })
	if err != nil {
		return "", err
	}
	switch {
	case source.checksum != "":
		l.job.Pins.CacheStep(source.cacheKey(step, source.checksum), name)
	case answer.etag != "":
		l.job.Pins.CacheStep(source.cacheKey(step, ""), name)
		l.job.Pins.CacheStep(source.cacheKey(step, answer.version()), name)
	}
	return name, nil
}

// writeTar checks the checksum here, so that it does not depend on the sandbox. After an error, the tar has no end.
func (s urlSource) writeTar(ctx context.Context, w io.Writer, files build.Files, answer response) error {
	info, err := files.Stat(ctx, guest.FileRequest{Path: fetchedPath})
	if err != nil {
		return err
	}
	content, err := files.Read(ctx, guest.FileRequest{Path: fetchedPath})
	if err != nil {
		return err
	}
	defer content.Close()

	modified, err := http.ParseTime(answer.lastModified)
	if err != nil {
		modified = time.Unix(0, 0)
	}
	archive := tar.NewWriter(w)
	header := &tar.Header{Typeflag: tar.TypeReg, Name: s.fileName, Mode: 0o600, Size: info.Size, ModTime: modified}
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	sum := sha256.New()
	if _, err := io.Copy(archive, io.TeeReader(content, sum)); err != nil {
		return err
	}
	if actual := fmt.Sprintf("sha256:%x", sum.Sum(nil)); s.checksum != "" && actual != s.checksum {
		return errdefs.New(errdefs.Invalid, "the file's checksum is %s, not %s", actual, s.checksum)
	}
	return archive.Close()
}
