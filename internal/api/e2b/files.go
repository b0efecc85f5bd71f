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
	"ramet/internal/guest/client"
	"ramet/internal/sandbox/session"
	"ramet/internal/sys/errdefs"
)

func registerFiles(h *Handler) {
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
	mediaType := mime.TypeByExtension(path.Ext(name))
	disposition := "inline"
	if !isPassiveMedia(mediaType) {
		mediaType = "application/octet-stream"
		disposition = "attachment"
	}
	api.StartStream(c, mediaType)
	c.Header().Set("Content-Disposition", mime.FormatMediaType(disposition, map[string]string{"filename": path.Base(name)}))
	c.Header().Set("Content-Security-Policy", "sandbox")
	c.Header().Set("Referrer-Policy", "no-referrer")
}

// isPassiveMedia is false for SVG, which can hold scripts.
func isPassiveMedia(mediaType string) bool {
	kind, _, _ := strings.Cut(mediaType, "/")
	return (kind == "image" || kind == "audio" || kind == "video") && !strings.Contains(mediaType, "xml")
}

func readFile(c *api.Call, sess *session.Session) error {
	file := &remoteFile{ctx: c.Context(), guest: sess, request: fileRequest(c.Query("path"), c.Query("username"))}
	if err := file.open(); err != nil {
		return err
	}
	defer file.close()
	// The size of a file in /proc says nothing, so only a range goes by it. Several ranges get the whole file.
	if wanted := c.Request.Header.Get("Range"); wanted == "" || strings.Contains(wanted, ",") {
		startDownload(c, file.request.Path)
		_, err := io.CopyBuffer(c, file, make([]byte, 64<<10))
		return err
	}
	info, err := sess.Stat(c.Context(), file.request)
	if err == nil && info.Resolved != "" {
		info, err = sess.Stat(c.Context(), fileRequest(info.Resolved, file.request.User))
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
	guest   *session.Session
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
		_ = f.data.Close() // Nothing was written.
		f.data = nil
	}
}

func (f *remoteFile) Read(p []byte) (int, error) {
	if err := f.open(); err != nil {
		return 0, err
	}
	return f.data.Read(p)
}

func (f *remoteFile) Seek(offset int64, whence int) (int64, error) {
	f.close()
	if whence == io.SeekEnd {
		offset += f.size
	}
	f.request.Offset = offset
	return offset, nil
}

func metadataOf(header http.Header) (map[string]string, error) {
	metadata := make(map[string]string)
	size := 0
	for name, values := range header {
		if key, found := strings.CutPrefix(strings.ToLower(name), "x-metadata-"); found {
			metadata[key] = values[0]
			size += len(key) + len(values[0])
		}
	}
	if size > guest.MaxMetadataBytes {
		return nil, errdefs.Field("metadata", "takes %d bytes, and the limit is %d", size, guest.MaxMetadataBytes)
	}
	return metadata, nil
}

// callersData makes any failure to read it the caller's error.
type callersData struct{ io.Reader }

func (b callersData) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if err != nil && err != io.EOF {
		err = unreadable(err)
	}
	return n, err
}

func unreadable(err error) error {
	return errdefs.New(errdefs.Invalid, "the upload cannot be read: %.200s", err)
}

func writeFiles(c *api.Call, sess *session.Session) error {
	metadata, err := metadataOf(c.Request.Header)
	if err != nil {
		return err
	}
	body, err := decompressed(c.Request)
	if err != nil {
		return err
	}
	u := upload{call: c, guest: sess, metadata: metadata, allowance: sess.NewAllowance(), written: []named{}}
	defer u.allowance.Release()
	if err := u.writeAll(body); err != nil {
		discardRest(c)
		return err
	}
	return c.Reply(http.StatusOK, u.written)
}

func decompressed(r *http.Request) (io.Reader, error) {
	switch r.Header.Get("Content-Encoding") {
	case "", "identity":
		return r.Body, nil
	case "gzip":
		body, err := gzip.NewReader(r.Body)
		if err != nil {
			return nil, unreadable(err)
		}
		return body, nil
	}
	return nil, api.Unsupported("Content-Encoding", "use gzip, or none")
}

// upload is a request that writes one file, or a form of files.
type upload struct {
	call     *api.Call
	guest    *session.Session
	metadata map[string]string
	// allowance bounds the memory that written takes.
	allowance *client.Allowance
	written   []named
}

func (u *upload) writeAll(body io.Reader) error {
	mediaType, options, _ := mime.ParseMediaType(u.call.Request.Header.Get("Content-Type"))
	if mediaType != "multipart/form-data" {
		return u.write("", body)
	}
	return eachFile(multipart.NewReader(body, options["boundary"]), u.write)
}

// write takes the name that a form gives the file. The path in the query comes before that name.
func (u *upload) write(nameInForm string, data io.Reader) error {
	nameInQuery := u.call.Query("path")
	if nameInQuery == "" && nameInForm == "" {
		return errdefs.Field("path", "is missing")
	}
	if nameInQuery != "" && len(u.written) > 0 {
		return errdefs.Field("path", "names one file, and the upload has more")
	}
	request := fileRequest(cmp.Or(nameInQuery, nameInForm), u.call.Query("username"))
	request.Metadata = u.metadata
	info, err := u.guest.Write(u.call.Context(), request, callersData{data})
	if err != nil {
		return err
	}
	u.written = append(u.written, named{Name: path.Base(info.Path), Path: info.Path, Type: "file", Metadata: u.metadata})
	return u.allowance.TakeFile(guest.FileInfo{Path: info.Path, Metadata: u.metadata})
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
		}
		if err != nil {
			return unreadable(err)
		}
		// FileName would drop the directories.
		_, options, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
		if options["name"] != "file" {
			continue
		}
		if err := take(options["filename"], part); err != nil {
			return err
		}
	}
}
