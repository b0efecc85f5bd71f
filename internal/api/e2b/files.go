package e2b

import (
	"cmp"
	"compress/gzip"
	"context"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"path"
	"strings"
	"time"

	"ramet/internal/api"
	"ramet/internal/guest"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

func (h *Handler) routeFiles() {
	for _, route := range []api.Route{
		h.insideRoute("GET /files", "readFile", readFile),
		h.insideRoute("POST /files", "writeFiles", writeFiles),
	} {
		route.Identify = h.identifySigned
		h.Register(h.envd, route)
	}
}

// startDownload lets a browser show only what cannot run, since the API's own host may serve it.
func startDownload(c *api.Call, name string) {
	mediaType, disposition := mime.TypeByExtension(path.Ext(name)), "inline"
	if kind, _, _ := strings.Cut(mediaType, "/"); (kind != "image" && kind != "audio" && kind != "video") || strings.Contains(mediaType, "xml") {
		mediaType, disposition = "application/octet-stream", "attachment"
	}
	api.StartStream(c, mediaType)
	c.Header().Set("Content-Disposition", mime.FormatMediaType(disposition, map[string]string{"filename": path.Base(name)}))
	c.Header().Set("Content-Security-Policy", "sandbox")
	c.Header().Set("Referrer-Policy", "no-referrer")
}

func readFile(c *api.Call, g *sandbox.Guest) error {
	file := &remoteFile{ctx: c.Context(), guest: g, request: fileRequest(c.Query("path"), c.Query("username"))}
	if err := file.open(); err != nil {
		return err
	}
	defer file.close()
	// The size of a file in /proc says nothing, so only a range goes by it. Several are answered with the whole.
	if wanted := c.Request.Header.Get("Range"); wanted == "" || strings.Contains(wanted, ",") {
		startDownload(c, file.request.Path)
		_, err := io.CopyBuffer(c, file, make([]byte, 64<<10))
		return err
	}
	info, err := g.Stat(c.Context(), file.request)
	if err == nil && info.Resolved != "" {
		info, err = g.Stat(c.Context(), fileRequest(info.Resolved, file.request.User))
	}
	if err != nil {
		return err
	}
	file.size = info.Size
	startDownload(c, file.request.Path)
	http.ServeContent(c, c.Request, "", time.Time{}, file)
	return nil
}

// remoteFile is opened again after a seek.
type remoteFile struct {
	ctx     context.Context
	guest   *sandbox.Guest
	request guest.FileRequest
	size    int64
	data    io.ReadCloser
}

func (f *remoteFile) open() (err error) {
	if f.data == nil {
		f.data, err = f.guest.Read(f.ctx, f.request)
	}
	return err
}

func (f *remoteFile) close() {
	if f.data != nil {
		_, f.data = f.data.Close(), nil // Nothing was written.
	}
}

func (f *remoteFile) Read(p []byte) (int, error) {
	if err := f.open(); err != nil {
		return 0, err
	}
	return f.data.Read(p)
}

func (f *remoteFile) Seek(offset int64, whence int) (int64, error) {
	if f.close(); whence == io.SeekEnd {
		offset += f.size
	}
	f.request.Offset = offset
	return offset, nil
}

func metadataOf(header http.Header) (map[string]string, error) {
	metadata, size := make(map[string]string), 0
	for name, values := range header {
		if key, found := strings.CutPrefix(strings.ToLower(name), "x-metadata-"); found {
			metadata[key], size = values[0], size+len(key)+len(values[0])
		}
	}
	if size > guest.MaxMetadataBytes {
		return nil, errdefs.Field("metadata", "takes %d bytes, and the limit is %d", size, guest.MaxMetadataBytes)
	}
	return metadata, nil
}

// blamed makes any failure to read the caller's own.
type blamed struct{ io.Reader }

func (b blamed) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if err != nil && err != io.EOF {
		err = unreadable(err)
	}
	return n, err
}

func unreadable(err error) error {
	return errdefs.New(errdefs.Invalid, "the upload cannot be read: %.200s", err)
}

func writeFiles(c *api.Call, g *sandbox.Guest) error {
	metadata, err := metadataOf(c.Request.Header)
	if err != nil {
		return err
	}
	var body io.Reader = c.Request.Body
	if encoding := c.Request.Header.Get("Content-Encoding"); encoding == "gzip" {
		if body, err = gzip.NewReader(body); err != nil {
			return unreadable(err)
		}
	} else if encoding != "" && encoding != "identity" {
		return api.Unsupported("Content-Encoding", "use gzip, or none")
	}
	written, allowance := []named{}, g.NewAllowance()
	defer allowance.Release()
	write := func(name string, data io.Reader) error {
		request := fileRequest(name, c.Query("username"))
		if request.Metadata = metadata; name == "" {
			return errdefs.Field("path", "is missing")
		} else if len(written) > 0 && c.Query("path") != "" {
			return errdefs.Field("path", "names one file, and the upload has more")
		}
		info, err := g.Write(c.Context(), request, blamed{data})
		written = append(written, named{path.Base(info.Path), info.Path, "file", metadata})
		return cmp.Or(err, allowance.TakeFile(guest.FileInfo{Path: info.Path, Metadata: metadata}))
	}
	if mediaType, options, _ := mime.ParseMediaType(c.Request.Header.Get("Content-Type")); mediaType == "multipart/form-data" {
		err = eachFile(multipart.NewReader(body, options["boundary"]), func(name string, data io.Reader) error { return write(cmp.Or(c.Query("path"), name), data) })
	} else {
		err = write(c.Query("path"), body)
	}
	if err != nil {
		discardRest(c)
		return err
	}
	return c.Reply(http.StatusOK, written)
}

// discardRest lets a client finish, since some would see only a broken connection, and not the answer.
func discardRest(c *api.Call) {
	const most = 256 << 20
	_, _ = io.CopyN(io.Discard, c.Request.Body, most) // The answer is an error anyway.
}

func eachFile(form *multipart.Reader, take func(name string, data io.Reader) error) error {
	for {
		part, err := form.NextRawPart()
		if err == io.EOF {
			return nil
		} else if err != nil {
			return unreadable(err)
		}
		// FileName would drop the directories.
		if _, options, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition")); options["name"] == "file" {
			if err := take(options["filename"], part); err != nil {
				return err
			}
		}
	}
}
