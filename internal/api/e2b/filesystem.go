package e2b

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"path"
	"strings"
	"time"

	"connectrpc.com/connect"

	"ramet/internal/api"
	"ramet/internal/guest"
	"ramet/internal/sys/errdefs"
)

const getWatcherEvents = "/filesystem.Filesystem/GetWatcherEvents"

type atPath struct {
	Path string `json:"path"`
}

type watchRequest struct {
	atPath
	Recursive    bool `json:"recursive"`
	IncludeEntry bool `json:"includeEntry"`
	// A watch on a volume is always allowed, and sees this sandbox's own changes.
	AllowNetworkMounts bool `json:"allowNetworkMounts"`
}

type ofWatcher struct {
	WatcherID string `json:"watcherId"`
}

// fileRequest acts as root, and gives what it makes to the user.
func fileRequest(name, user string) guest.FileRequest {
	return guest.FileRequest{Path: fromHome(name), User: user, Privileged: true, Detailed: true}
}

func (h *Handler) routeFilesystem() {
	const service = "/filesystem.Filesystem/"
	unary(h, service+"Stat", func(ctx context.Context, r rpc, in *atPath) (object, error) {
		return withEntry(r.guest.Stat(ctx, fileRequest(in.Path, r.user)))
	})
	unary(h, service+"MakeDir", makeDir)
	unary(h, service+"Move", func(ctx context.Context, r rpc, in *struct{ Source, Destination string }) (object, error) {
		request := fileRequest(in.Source, r.user)
		request.Destination = fromHome(in.Destination)
		return withEntry(r.guest.Move(ctx, request))
	})
	unary(h, service+"ListDir", func(ctx context.Context, r rpc, in *struct {
		atPath
		Depth uint16 `json:"depth"`
	}) (object, error) {
		request := fileRequest(in.Path, r.user)
		request.Depth = int(in.Depth)
		found, err := r.guest.List(ctx, request, r.allowance)
		return object{"entries": api.Map(found, entryOf)}, err
	})
	unary(h, service+"Remove", func(ctx context.Context, r rpc, in *atPath) (object, error) {
		request := fileRequest(in.Path, r.user)
		if request.Recursive = true; in.Path == "" {
			return nil, errdefs.Field("path", "is empty")
		} else if err := r.guest.Remove(ctx, request); !errdefs.Is(err, errdefs.NotFound) {
			return nil, err
		}
		return nil, nil
	})
	streaming(h, service+"WatchDir", object{"keepalive": object{}}, watchDir)
	unary(h, service+"CreateWatcher", func(ctx context.Context, r rpc, in *watchRequest) (object, error) {
		request, err := in.checked(ctx, r)
		if request.Watcher = rand.Text(); err == nil {
			err = r.guest.KeepWatch(ctx, request)
		}
		return object{"watcherId": request.Watcher}, err
	})
	unary(h, getWatcherEvents, func(ctx context.Context, r rpc, in *ofWatcher) (object, error) {
		events, err := r.guest.TakeEvents(ctx, in.WatcherID, r.allowance)
		return object{"events": api.Map(events, describeEvent)}, err
	})
	unary(h, service+"RemoveWatcher", func(ctx context.Context, r rpc, in *ofWatcher) (object, error) {
		return nil, r.guest.EndWatch(ctx, in.WatcherID)
	})
}

// typeOf is that of what a link leads to, if anything.
func typeOf(info guest.FileInfo) guest.FileType { return cmp.Or(info.ResolvedType, info.Type) }

var (
	fileTypes = map[guest.FileType]string{guest.Directory: "FILE_TYPE_DIRECTORY", guest.Symlink: "FILE_TYPE_SYMLINK"}
	typeModes = map[guest.FileType]fs.FileMode{guest.Directory: fs.ModeDir, guest.Symlink: fs.ModeSymlink}
)

// named is what an upload says of a file too.
type named struct {
	Name     string            `json:"name"`
	Path     string            `json:"path"`
	Type     string            `json:"type"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

type entry struct {
	named
	Size          int64     `json:"size"`
	Mode          uint32    `json:"mode"`
	Permissions   string    `json:"permissions"`
	Owner         string    `json:"owner"`
	Group         string    `json:"group"`
	ModifiedTime  time.Time `json:"modifiedTime"`
	SymlinkTarget string    `json:"symlinkTarget,omitempty"`
	IsSymlink     bool      `json:"isSymlink,omitempty"`
}

func entryOf(info guest.FileInfo) entry {
	permissions := fs.FileMode(info.Mode).Perm()
	e := entry{
		named: named{path.Base(info.Path), info.Path, cmp.Or(fileTypes[typeOf(info)], "FILE_TYPE_FILE"), info.Metadata}, Size: info.Size, Mode: uint32(permissions),
		Permissions: (permissions | typeModes[info.Type]).String(), Owner: info.Owner, Group: info.Group, ModifiedTime: info.ModifiedAt,
	}
	if info.Type == guest.Symlink {
		e.SymlinkTarget, e.IsSymlink = cmp.Or(info.Resolved, info.Target), true
	}
	return e
}

func withEntry(info guest.FileInfo, err error) (object, error) {
	return object{"entry": entryOf(info)}, err
}

func makeDir(ctx context.Context, r rpc, in *atPath) (object, error) {
	request := fileRequest(in.Path, r.user)
	if there, err := r.guest.Stat(ctx, request); err == nil && typeOf(there) == guest.Directory {
		return nil, connect.NewError(connect.CodeAlreadyExists, errors.New("directory already exists: "+there.Path))
	} else if err == nil {
		return nil, errdefs.Field("path", "%s exists, and is not a directory", there.Path)
	}
	return withEntry(r.guest.MakeDir(ctx, request))
}

func (w *watchRequest) checked(ctx context.Context, r rpc) (guest.FileRequest, error) {
	request := fileRequest(w.Path, r.user)
	there, err := r.guest.Stat(ctx, request)
	if err == nil && typeOf(there) != guest.Directory {
		err = errdefs.Field("path", "%s is not a directory", there.Path)
	}
	request.Recursive, request.Detailed = w.Recursive, w.IncludeEntry
	return request, err
}

func describeEvent(event guest.FileEvent) object {
	described := object{"name": cmp.Or(event.Name, "."), "type": "EVENT_TYPE_" + strings.ToUpper(event.Type)}
	if event.File != nil {
		described["entry"] = entryOf(*event.File)
	}
	return described
}

func watchDir(ctx context.Context, r rpc, in *watchRequest, send func(object) error) error {
	request, err := in.checked(ctx, r)
	if err != nil {
		return err
	}
	watcher, err := r.guest.Watch(ctx, request)
	if err != nil {
		return err
	}
	defer watcher.Close()
	for err = send(object{"start": object{}}); err == nil; {
		var event guest.FileEvent
		if event, err = watcher.Next(); errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			err = send(object{"filesystem": describeEvent(event)})
		}
	}
	return err
}
