package e2b

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path"
	"time"

	"connectrpc.com/connect"

	"ramet/internal/api"
	"ramet/internal/guest"
	"ramet/internal/sys/errdefs"
)

type atPath struct {
	Path string `json:"path"`
}

// fileRequest acts as root, and gives what it makes to the user.
func fileRequest(name, user string) guest.FileRequest {
	return guest.FileRequest{Path: fromHome(name), User: user, Privileged: true, Detailed: true}
}

func registerFilesystem(h *Handler) {
	const service = "/filesystem.Filesystem/"
	h.Register(h.envd, unary(h, service+"Stat", stat))
	h.Register(h.envd, unary(h, service+"MakeDir", makeDir))
	h.Register(h.envd, unary(h, service+"Move", move))
	h.Register(h.envd, unary(h, service+"ListDir", listDir))
	h.Register(h.envd, unary(h, service+"Remove", remove))
	h.Register(h.envd, streaming(h, service+"WatchDir", object{"keepalive": object{}}, watchDir))
	h.Register(h.envd, unary(h, service+"CreateWatcher", createWatcher))
	h.Register(h.envd, unary(h, service+"RemoveWatcher", removeWatcher))

	polled := unary(h, service+"GetWatcherEvents", getWatcherEvents)
	polled.Unaudited = true
	h.Register(h.envd, polled)
}

func stat(ctx context.Context, r rpc, in *atPath) (object, error) {
	return withEntry(r.guest.Stat(ctx, fileRequest(in.Path, r.user)))
}

type moveRequest struct{ Source, Destination string }

func move(ctx context.Context, r rpc, in *moveRequest) (object, error) {
	request := fileRequest(in.Source, r.user)
	request.Destination = fromHome(in.Destination)
	return withEntry(r.guest.Move(ctx, request))
}

type listRequest struct {
	atPath
	Depth uint16 `json:"depth"`
}

func listDir(ctx context.Context, r rpc, in *listRequest) (object, error) {
	request := fileRequest(in.Path, r.user)
	request.Depth = int(in.Depth)
	found, err := r.guest.List(ctx, request, r.allowance)
	return object{"entries": api.Map(found, entryOf)}, err
}

// remove succeeds for a path that does not exist.
func remove(ctx context.Context, r rpc, in *atPath) (object, error) {
	if in.Path == "" {
		return nil, errdefs.Field("path", "is empty")
	}
	request := fileRequest(in.Path, r.user)
	request.Recursive = true
	err := r.guest.Remove(ctx, request)
	if errdefs.Is(err, errdefs.NotFound) {
		return nil, nil
	}
	return nil, err
}

// typeOf returns a file's type. For a link that leads somewhere, it is the type of the target.
func typeOf(info guest.FileInfo) guest.FileType { return cmp.Or(info.ResolvedType, info.Type) }

var (
	fileTypes = map[guest.FileType]string{guest.Directory: "FILE_TYPE_DIRECTORY", guest.Symlink: "FILE_TYPE_SYMLINK"}
	typeModes = map[guest.FileType]fs.FileMode{guest.Directory: fs.ModeDir, guest.Symlink: fs.ModeSymlink}
)

// named is the part of an entry that the response to an upload has too.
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
		named: named{
			Name:     path.Base(info.Path),
			Path:     info.Path,
			Type:     cmp.Or(fileTypes[typeOf(info)], "FILE_TYPE_FILE"),
			Metadata: info.Metadata,
		},
		Size:         info.Size,
		Mode:         uint32(permissions),
		Permissions:  (permissions | typeModes[info.Type]).String(),
		Owner:        info.Owner,
		Group:        info.Group,
		ModifiedTime: info.ModifiedAt,
	}
	if info.Type == guest.Symlink {
		e.IsSymlink = true
		e.SymlinkTarget = cmp.Or(info.Resolved, info.Target)
	}
	return e
}

func withEntry(info guest.FileInfo, err error) (object, error) {
	return object{"entry": entryOf(info)}, err
}

func makeDir(ctx context.Context, r rpc, in *atPath) (object, error) {
	request := fileRequest(in.Path, r.user)
	there, err := r.guest.Stat(ctx, request)
	if err != nil {
		return withEntry(r.guest.MakeDir(ctx, request))
	}
	if typeOf(there) == guest.Directory {
		return nil, connect.NewError(connect.CodeAlreadyExists, errors.New("directory already exists: "+there.Path))
	}
	return nil, errdefs.Field("path", "%s exists, and is not a directory", there.Path)
}
