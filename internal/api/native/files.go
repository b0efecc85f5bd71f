package native

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"ramet/internal/fleet/routing"
	"ramet/internal/guest"
	"ramet/internal/project/apikey"
	"ramet/internal/sandbox/session"
	"ramet/internal/sys/errdefs"
)

// File describes a file. For a symbolic link, it describes the link.
type File struct {
	Path       string    `json:"path"`
	Type       string    `json:"type" enum:"file,directory,symlink,other"`
	Size       int64     `json:"size"`
	Mode       string    `json:"mode" doc:"In octal, such as 0644"`
	Owner      string    `json:"owner"`
	Group      string    `json:"group"`
	ModifiedAt time.Time `json:"modified_at"`
	Target     string    `json:"target,omitempty" doc:"What a symbolic link points to"`
}

// FileList is the content of a directory, sorted by name.
type FileList struct {
	Files []File `json:"files"`
}

// FileEvent is one line of a watch. The first is ready. The last is an error,
// or an end once the watched path is gone.
type FileEvent struct {
	Type  string `json:"type" enum:"ready,create,write,remove,rename,chmod,keepalive,end,error"`
	Path  string `json:"path,omitempty"`
	Error *Error `json:"error,omitempty"`
}

// AtPath is the part of a route that names a file.
type AtPath struct {
	InSandbox
	Path string `query:"path" required:"true" maxLength:"4096" pattern:"^[^\\x00]+$" patternDescription:"free of NUL bytes" doc:"Absolute, or from the user's home"`
	User string `query:"user" maxLength:"200" doc:"Whose permissions apply, and who owns what is made. Default: user"`
}

// AtTree names a file and perhaps all under it.
type AtTree struct {
	AtPath
	Recursive bool `query:"recursive"`
}

// AtNewPath names a file to make.
type AtNewPath struct {
	AtPath
	WithMode
}

// WithMode gives the permissions of a file to make.
type WithMode struct {
	Mode string `query:"mode" pattern:"^[0-7]{3,4}$" patternDescription:"octal, such as 0644" doc:"Default: 0644 for a new file, 0755 for a directory"`
}

// Exclusively keeps a write from replacing anything.
type Exclusively struct {
	Exclusive bool `query:"exclusive" doc:"Refuse with conflict if anything has that name, even if it got it while the data was being sent"`
}

var errEndsWithSlash = errdefs.Field("path", "ends with a slash, and so names a directory")

type fileRoutes struct{ *server }

func (s fileRoutes) register() {
	register(s, inGuest(s, readFile), route{
		ID: "readFile", Pattern: "GET /sandboxes/{id}/files", Status: http.StatusOK,
		Scope: apikey.Sandboxes, AcceptsToken: true, Routing: routing.ToSandbox,
		Response: bytesResponse(octetStream),
		Summary:  "Read a file",
	})
	register(s, inGuest(s, writeFile), route{
		ID: "writeFile", Pattern: "PUT /sandboxes/{id}/files", Status: http.StatusOK,
		Scope: apikey.Sandboxes, AcceptsToken: true, Routing: routing.ToSandbox,
		Upload:  octetStream,
		Summary: "Write a file and its parents; on any error the old content stays",
	})
	register(s, inGuest(s, removeFile), route{
		ID: "removeFile", Pattern: "DELETE /sandboxes/{id}/files", Status: http.StatusNoContent,
		Scope: apikey.Sandboxes, AcceptsToken: true, Routing: routing.ToSandbox,
		Summary: "Remove a file or a directory",
	})
	register(s, inGuest(s, statFile), route{
		ID: "statFile", Pattern: "GET /sandboxes/{id}/files/stat", Status: http.StatusOK,
		Scope: apikey.Sandboxes, AcceptsToken: true, Routing: routing.ToSandbox,
		Summary: "Describe a file",
	})
	register(s, inGuest(s, listFiles), route{
		ID: "listFiles", Pattern: "GET /sandboxes/{id}/files/list", Status: http.StatusOK,
		Scope: apikey.Sandboxes, AcceptsToken: true, Routing: routing.ToSandbox,
		Response: jsonResponse[FileList],
		Summary:  "List a directory of up to 100,000 entries",
	})
	register(s, inGuest(s, makeDirectory), route{
		ID: "makeDirectory", Pattern: "POST /sandboxes/{id}/files/mkdir", Status: http.StatusOK,
		Scope: apikey.Sandboxes, AcceptsToken: true, Routing: routing.ToSandbox,
		Summary: "Make a directory and its parents",
	})
	register(s, inGuest(s, moveFile), route{
		ID: "moveFile", Pattern: "POST /sandboxes/{id}/files/move", Status: http.StatusOK,
		Scope: apikey.Sandboxes, AcceptsToken: true, Routing: routing.ToSandbox,
		Summary: "Rename a file or a directory",
	})
	register(s, inGuest(s, s.watchFiles), route{
		ID: "watchFiles", Pattern: "GET /sandboxes/{id}/files/watch", Status: http.StatusOK,
		Scope: apikey.Sandboxes, AcceptsToken: true, Routing: routing.ToSandbox,
		Response: eventsResponse[FileEvent],
		Summary:  "Stream the changes to a file or a directory",
	})
	register(s, inGuest(s, readArchive), route{
		ID: "readArchive", Pattern: "GET /sandboxes/{id}/files/archive", Status: http.StatusOK,
		Scope: apikey.Sandboxes, AcceptsToken: true, Routing: routing.ToSandbox,
		Response: bytesResponse(tarArchive),
		Summary:  "Read a directory as tar",
	})
	register(s, inGuest(s, writeArchive), route{
		ID: "writeArchive", Pattern: "PUT /sandboxes/{id}/files/archive", Status: http.StatusOK,
		Scope: apikey.Sandboxes, AcceptsToken: true, Routing: routing.ToSandbox,
		Upload:  tarArchive,
		Summary: "Unpack a tar into a directory",
	})
}

type readFileInput struct {
	AtPath
	Offset int64 `query:"offset" minimum:"0"`
}

func readFile(ctx context.Context, sess *session.Session, in *readFileInput) (*huma.StreamResponse, error) {
	data, err := sess.Read(ctx, guest.FileRequest{Path: in.Path, User: in.User, Offset: in.Offset})
	return download(data, octetStream), err
}

type writeFileInput struct {
	AtNewPath
	Exclusively
	Upload
}

func writeFile(ctx context.Context, sess *session.Session, in *writeFileInput) (*body[File], error) {
	if strings.HasSuffix(in.Path, "/") {
		return nil, errEndsWithSlash
	}
	request := in.request()
	request.Exclusive = in.Exclusive
	return replyFile(sess.Write(ctx, request, in.data))
}

func removeFile(ctx context.Context, sess *session.Session, in *AtTree) (*empty, error) {
	return nil, sess.Remove(ctx, in.request())
}

func statFile(ctx context.Context, sess *session.Session, in *AtPath) (*body[File], error) {
	return replyFile(sess.Stat(ctx, in.request()))
}

func makeDirectory(ctx context.Context, sess *session.Session, in *AtNewPath) (*body[File], error) {
	return replyFile(sess.MakeDir(ctx, in.request()))
}

type moveFileInput struct {
	AtPath
	Destination string `query:"destination" required:"true" maxLength:"4096"`
}

func moveFile(ctx context.Context, sess *session.Session, in *moveFileInput) (*body[File], error) {
	return replyFile(sess.Move(ctx, guest.FileRequest{Path: in.Path, User: in.User, Destination: in.Destination}))
}

func (s fileRoutes) watchFiles(ctx context.Context, sess *session.Session, in *AtTree) (*huma.StreamResponse, error) {
	watcher, err := sess.Watch(ctx, in.request())
	if err != nil {
		return nil, err
	}
	return eventStream(func(send func(any) error) {
		defer watcher.Close()
		event := FileEvent{Type: "ready"}
		for send(event) == nil {
			change, err := watcher.Next()
			if errors.Is(err, io.EOF) {
				_ = send(FileEvent{Type: "end"}) // The client may have gone.
				return
			}
			if err != nil {
				_ = send(FileEvent{Type: "error", Error: s.publicError(ctx, sess.Explain(err))}) // The client may have gone.
				return
			}
			event = FileEvent{Type: change.Type, Path: change.Path}
		}
	}), nil
}

func readArchive(ctx context.Context, sess *session.Session, in *AtPath) (*huma.StreamResponse, error) {
	data, err := sess.Pack(ctx, in.request())
	return download(data, tarArchive), err
}

type writeArchiveInput struct {
	AtPath
	Upload
}

func writeArchive(ctx context.Context, sess *session.Session, in *writeArchiveInput) (*body[File], error) {
	return replyFile(sess.Unpack(ctx, in.request(), in.data))
}

func replyFile(info guest.FileInfo, err error) (*body[File], error) {
	return reply(describeFile(info)), err
}

func (in *AtPath) request() guest.FileRequest { return guest.FileRequest{Path: in.Path, User: in.User} }

func (in *AtTree) request() guest.FileRequest {
	return guest.FileRequest{Path: in.Path, User: in.User, Recursive: in.Recursive}
}

func (in WithMode) mode() *uint32 {
	if mode, err := strconv.ParseUint(in.Mode, 8, 32); err == nil {
		return new(uint32(mode))
	}
	return nil
}

func (in *AtNewPath) request() guest.FileRequest {
	return guest.FileRequest{Path: in.Path, User: in.User, Mode: in.mode()}
}

func describeFile(info guest.FileInfo) File {
	return File{
		Path: info.Path, Type: string(info.Type), Size: info.Size, Mode: fmt.Sprintf("%04o", info.Mode),
		Owner: info.Owner, Group: info.Group, ModifiedAt: info.ModifiedAt, Target: info.Target,
	}
}

func listFiles(ctx context.Context, sess *session.Session, in *AtTree) (*huma.StreamResponse, error) {
	allowance := sess.NewAllowance()
	found, err := sess.List(ctx, in.request(), allowance)
	if err != nil {
		allowance.Release()
		return nil, err
	}
	return streamedJSON(func(w jsonWriter) {
		defer allowance.Release()
		w.raw(`{"files":[`)
		for i, info := range found {
			if i > 0 {
				w.raw(",")
			}
			w.value(describeFile(info))
		}
		w.raw("]}")
	}), nil
}
