package ramet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"
)

// File describes a file. For a symbolic link, it describes the link.
type File struct {
	Path string `json:"path"`
	// Type is file, directory, symlink or other.
	Type string `json:"type"`
	Size int64  `json:"size"`
	// Mode is in octal, such as 0644.
	Mode       string    `json:"mode"`
	Owner      string    `json:"owner"`
	Group      string    `json:"group"`
	ModifiedAt time.Time `json:"modified_at"`
	// Target is what a symbolic link points to.
	Target string `json:"target,omitempty"`
}

// Files is a sandbox's file system, as one user sees it. A relative path begins at that user's home.
type Files struct {
	client *Client
	// owner is the path of a sandbox or a volume.
	owner, user string
}

// Files returns the file system as the default user.
func (s *Sandbox) Files() Files { return Files{client: s.client, owner: s.path()} }

// As acts with another user's permissions. What is made belongs to that user.
func (f Files) As(user string) Files { return Files{f.client, f.owner, user} }

// request takes pairs of further names and values.
func (f Files) request(method, route, path string, more ...string) request {
	query := queryOf(append(more, "user", f.user)...)
	query.Set("path", path)
	return request{method: method, path: f.owner + "/files" + route, query: query}
}

func (f Files) call(ctx context.Context, r request) (file File, err error) {
	err = f.client.call(ctx, r, &file)
	return file, err
}

// Open reads a file from an offset, as a stream. The stream ends with io.EOF only if it is whole.
func (f Files) Open(ctx context.Context, path string, offset int64) (io.ReadCloser, error) {
	body, err := f.client.open(ctx, f.requestFrom(path, offset))
	if err != nil {
		return nil, err
	}
	return &fileStream{ReadCloser: body, ctx: ctx, files: f, path: path, offset: offset}, nil
}

func (f Files) requestFrom(path string, offset int64) request {
	return f.request(http.MethodGet, "", path, "offset", strconv.FormatInt(offset, 10))
}

// fileStream finds out why a download has broken off, which the server cannot say once it has begun.
type fileStream struct {
	io.ReadCloser
	ctx    context.Context
	files  Files
	path   string
	offset int64
	// failure keeps each further read from asking again.
	failure  error
	isClosed atomic.Bool
}

func (s *fileStream) Close() error {
	s.isClosed.Store(true)
	return s.ReadCloser.Close()
}

func (s *fileStream) Read(p []byte) (int, error) {
	if s.failure != nil {
		return 0, s.failure
	}
	n, err := s.ReadCloser.Read(p)
	s.offset += int64(n)
	if err == nil || errors.Is(err, io.EOF) || s.isClosed.Load() {
		return n, err
	}
	s.failure = s.causeOf(err)
	return n, s.failure
}

// causeTimeout is longer than the server waits for an object store that does not answer.
const causeTimeout = 30 * time.Second

// causeOf asks for the rest of the file, only to see whether that is refused for the sake of the image.
func (s *fileStream) causeOf(broken error) error {
	ctx, cancel := context.WithTimeout(s.ctx, causeTimeout)
	defer cancel()
	response, err := s.files.client.once(ctx, s.files.requestFrom(s.path, s.offset))
	if Is(err, ImageUnavailable) {
		return err
	}
	if err == nil {
		_ = response.Body.Close() // It was not read.
	}
	return broken
}

// Read returns a file's content.
func (f Files) Read(ctx context.Context, path string) (data []byte, err error) {
	r := f.request(http.MethodGet, "", path)
	err = f.client.retrying(ctx, r, func() error {
		response, err := f.client.once(ctx, r)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		data, err = io.ReadAll(response.Body)
		return connectionError(err)
	})
	return data, err
}

// Write makes or replaces a file, and makes its parents. On an error the old content stays.
func (f Files) Write(ctx context.Context, path string, data []byte) (File, error) {
	r := f.request(http.MethodPut, "", path)
	r.data, r.repeatable = data, true
	return f.call(ctx, r)
}

// WriteNew is Write, but returns a Conflict if anything has that name.
func (f Files) WriteNew(ctx context.Context, path string, data []byte) (File, error) {
	r := f.request(http.MethodPut, "", path, "exclusive", "true")
	r.data = data
	return f.call(ctx, r)
}

// Upload is Write from a stream of any size. A zero mode keeps the file's own, or gives a new one 0644.
func (f Files) Upload(ctx context.Context, path string, data io.Reader, mode fs.FileMode) (File, error) {
	r := f.request(http.MethodPut, "", path)
	if r.stream = io.NopCloser(data); mode != 0 {
		r.query.Set("mode", fmt.Sprintf("%04o", mode.Perm()))
	}
	return f.call(ctx, r)
}

// Stat describes a file.
func (f Files) Stat(ctx context.Context, path string) (File, error) {
	return f.call(ctx, f.request(http.MethodGet, "/stat", path))
}

// List describes what is in a directory.
func (f Files) List(ctx context.Context, path string, recursive bool) ([]File, error) {
	var list struct {
		Files []File `json:"files"`
	}
	err := f.client.call(ctx, f.request(http.MethodGet, "/list", path, "recursive", strconv.FormatBool(recursive)), &list)
	return list.Files, err
}

// MakeDir makes a directory and its parents, unless it is there.
func (f Files) MakeDir(ctx context.Context, path string) (File, error) {
	return f.MakeDirWithMode(ctx, path, 0)
}

// MakeDirWithMode is MakeDir with other permissions. A zero mode is 0755.
func (f Files) MakeDirWithMode(ctx context.Context, path string, mode fs.FileMode) (File, error) {
	r := f.request(http.MethodPost, "/mkdir", path)
	if r.repeatable = true; mode != 0 {
		r.query.Set("mode", fmt.Sprintf("%04o", mode.Perm()))
	}
	return f.call(ctx, r)
}

// Move renames a file or a directory.
func (f Files) Move(ctx context.Context, path, destination string) (File, error) {
	return f.call(ctx, f.request(http.MethodPost, "/move", path, "destination", destination))
}

// Remove removes a file or an empty directory, or if recursive any directory.
func (f Files) Remove(ctx context.Context, path string, recursive bool) error {
	return f.client.call(ctx, f.request(http.MethodDelete, "", path, "recursive", strconv.FormatBool(recursive)), nil)
}

// DownloadTar reads what is in a directory as a tar archive. The sandbox chose
// the names in it, so unpack it with care.
func (f Files) DownloadTar(ctx context.Context, path string) (io.ReadCloser, error) {
	return f.client.open(ctx, f.request(http.MethodGet, "/archive", path))
}

// UploadTar unpacks a tar archive into a directory, which it makes.
func (f Files) UploadTar(ctx context.Context, path string, archive io.Reader) (File, error) {
	r := f.request(http.MethodPut, "/archive", path)
	r.stream = io.NopCloser(archive)
	return f.call(ctx, r)
}

// FileEvent is a change to a file.
type FileEvent struct {
	// Type is create, write, remove, rename (of the old name) or chmod.
	Type string `json:"type"`
	Path string `json:"path"`
}

// Watcher reports changes to files.
type Watcher struct {
	body    io.ReadCloser
	decoder *json.Decoder
}

// Watch returns once the watch is in place. It lasts until Close, or the end of ctx.
func (f Files) Watch(ctx context.Context, path string, recursive bool) (*Watcher, error) {
	body, err := f.client.open(ctx, f.request(http.MethodGet, "/watch", path, "recursive", strconv.FormatBool(recursive)))
	if err != nil {
		return nil, err
	}
	return &Watcher{body, json.NewDecoder(body)}, nil
}

// Next waits for a change. It returns io.EOF once the watched path is gone.
func (w *Watcher) Next() (FileEvent, error) {
	for {
		var event struct {
			FileEvent
			Error *Error `json:"error"`
		}
		switch err := w.decoder.Decode(&event); {
		case errors.Is(err, io.EOF):
			return FileEvent{}, connectionError(io.ErrUnexpectedEOF)
		case err != nil:
			return FileEvent{}, connectionError(err)
		case event.Error != nil:
			return FileEvent{}, event.Error
		case event.Type == "end":
			return FileEvent{}, io.EOF
		case event.Type != "ready" && event.Type != "keepalive":
			return event.FileEvent, nil
		}
	}
}

// Close ends the watch.
func (w *Watcher) Close() error { return w.body.Close() }
