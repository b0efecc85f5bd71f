package e2b

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"strings"

	"ramet/internal/api"
	"ramet/internal/guest"
	"ramet/internal/sys/errdefs"
)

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

// fileRequest translates a watch, whose path must be a directory.
func (w *watchRequest) fileRequest(ctx context.Context, r rpc) (guest.FileRequest, error) {
	request := fileRequest(w.Path, r.user)
	there, err := r.guest.Stat(ctx, request)
	if err != nil {
		return request, err
	}
	if typeOf(there) != guest.Directory {
		return request, errdefs.Field("path", "%s is not a directory", there.Path)
	}
	request.Recursive = w.Recursive
	request.Detailed = w.IncludeEntry
	return request, nil
}

func describeEvent(event guest.FileEvent) object {
	described := object{"name": cmp.Or(event.Name, "."), "type": "EVENT_TYPE_" + strings.ToUpper(event.Type)}
	if event.File != nil {
		described["entry"] = entryOf(*event.File)
	}
	return described
}

func watchDir(ctx context.Context, r rpc, in *watchRequest, send func(object) error) error {
	request, err := in.fileRequest(ctx, r)
	if err != nil {
		return err
	}
	watcher, err := r.guest.Watch(ctx, request)
	if err != nil {
		return err
	}
	defer watcher.Close()
	if err := send(object{"start": object{}}); err != nil {
		return err
	}
	for {
		event, err := watcher.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := send(object{"filesystem": describeEvent(event)}); err != nil {
			return err
		}
	}
}

// createWatcher starts a watch whose events the client polls for.
func createWatcher(ctx context.Context, r rpc, in *watchRequest) (object, error) {
	request, err := in.fileRequest(ctx, r)
	if err != nil {
		return nil, err
	}
	request.Watcher = rand.Text()
	return object{"watcherId": request.Watcher}, r.guest.KeepWatch(ctx, request)
}

func getWatcherEvents(ctx context.Context, r rpc, in *ofWatcher) (object, error) {
	events, err := r.guest.TakeEvents(ctx, in.WatcherID, r.allowance)
	return object{"events": api.Map(events, describeEvent)}, err
}

func removeWatcher(ctx context.Context, r rpc, in *ofWatcher) (object, error) {
	return nil, r.guest.EndWatch(ctx, in.WatcherID)
}
