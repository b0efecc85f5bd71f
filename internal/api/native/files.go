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

	"ramet/internal/guest"
	"ramet/internal/sandbox"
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

func (in *AtPath) request() guest.FileRequest { return guest.FileRequest{Path: in.Path, User: in.User} }

// AtTree names a file and perhaps all under it.
type AtTree struct {
	AtPath
	Recursive bool `query:"recursive"`
}

func (in *AtTree) request() guest.FileRequest {
	return guest.FileRequest{Path: in.Path, User: in.User, Recursive: in.Recursive}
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

func describedFile(info guest.FileInfo, err error) (*body[File], error) {
	return &body[File]{describeFile(info)}, err
}

var errEndsWithSlash = errdefs.Field("path", "ends with a slash, and so names a directory")

func (s *server) registerFiles() {
	inGuest(s, withDownload(s, operation("readFile", http.MethodGet, "/files", http.StatusOK, "Read a file"), octetStream),
		func(ctx context.Context, g *sandbox.Guest, in *struct {
			AtPath
			Offset int64 `query:"offset" minimum:"0"`
		}) (*huma.StreamResponse, error) {
			data, err := g.Read(ctx, guest.FileRequest{Path: in.Path, User: in.User, Offset: in.Offset})
			return download(data, octetStream), err
		})
	inGuest(s, withUpload(operation("writeFile", http.MethodPut, "/files", http.StatusOK, "Write a file and its parents; on any error the old content stays"), octetStream),
		func(ctx context.Context, g *sandbox.Guest, in *struct {
			AtNewPath
			Exclusively
			Upload
		}) (*body[File], error) {
			if strings.HasSuffix(in.Path, "/") {
				return nil, errEndsWithSlash
			}
			request := in.request()
			request.Exclusive = in.Exclusive
			return describedFile(g.Write(ctx, request, in.data))
		})
	inGuest(s, operation("removeFile", http.MethodDelete, "/files", http.StatusNoContent, "Remove a file or a directory"),
		func(ctx context.Context, g *sandbox.Guest, in *AtTree) (*struct{}, error) {
			return nil, g.Remove(ctx, in.request())
		})
	inGuest(s, operation("statFile", http.MethodGet, "/files/stat", http.StatusOK, "Describe a file"),
		func(ctx context.Context, g *sandbox.Guest, in *AtPath) (*body[File], error) {
			return describedFile(g.Stat(ctx, in.request()))
		})
	inGuest(s, withJSON[FileList](s, operation("listFiles", http.MethodGet, "/files/list", http.StatusOK, "List a directory of up to 100,000 entries")), listFiles)
	inGuest(s, operation("makeDirectory", http.MethodPost, "/files/mkdir", http.StatusOK, "Make a directory and its parents"),
		func(ctx context.Context, g *sandbox.Guest, in *AtNewPath) (*body[File], error) {
			return describedFile(g.MakeDir(ctx, in.request()))
		})
	inGuest(s, operation("moveFile", http.MethodPost, "/files/move", http.StatusOK, "Rename a file or a directory"),
		func(ctx context.Context, g *sandbox.Guest, in *struct {
			AtPath
			Destination string `query:"destination" required:"true" maxLength:"4096"`
		}) (*body[File], error) {
			return describedFile(g.Move(ctx, guest.FileRequest{Path: in.Path, User: in.User, Destination: in.Destination}))
		})
	inGuest(s, withEvents[FileEvent](s, operation("watchFiles", http.MethodGet, "/files/watch", http.StatusOK, "Stream the changes to a file or a directory")), s.watchFiles)
	inGuest(s, withDownload(s, operation("readArchive", http.MethodGet, "/files/archive", http.StatusOK, "Read a directory as tar"), tarArchive),
		func(ctx context.Context, g *sandbox.Guest, in *AtPath) (*huma.StreamResponse, error) {
			data, err := g.Pack(ctx, in.request())
			return download(data, tarArchive), err
		})
	inGuest(s, withUpload(operation("writeArchive", http.MethodPut, "/files/archive", http.StatusOK, "Unpack a tar into a directory"), tarArchive),
		func(ctx context.Context, g *sandbox.Guest, in *struct {
			AtPath
			Upload
		}) (*body[File], error) {
			return describedFile(g.Unpack(ctx, in.request(), in.data))
		})
}

func listFiles(ctx context.Context, g *sandbox.Guest, in *AtTree) (*huma.StreamResponse, error) {
	allowance := g.NewAllowance()
	found, err := g.List(ctx, in.request(), allowance)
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

func (s *server) watchFiles(ctx context.Context, g *sandbox.Guest, in *AtTree) (*huma.StreamResponse, error) {
	watcher, err := g.Watch(ctx, in.request())
	return eventStream(func(send func(any) error) {
		defer watcher.Close()
		event, last := FileEvent{Type: "ready"}, false
		for send(event) == nil && !last {
			change, err := watcher.Next()
			event, last = FileEvent{Type: change.Type, Path: change.Path}, err != nil
			if errors.Is(err, io.EOF) {
				event = FileEvent{Type: "end"}
			} else if err != nil {
				event = FileEvent{Type: "error", Error: s.publicError(ctx, g.Explain(err))}
			}
		}
	}), err
}
