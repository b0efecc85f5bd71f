// Package volumefs is the guest's side of a volume: a file system whose operations are calls to the server,
// unless the Cache knows the answer. Besides that it keeps no data but for mapped pages, which a save drops,
// and for open files that have lost their last name, which a save takes over.
//
// Lock order: Saving, kernfs's, file.mu, listener.mu, lease.mu, node.mapsMu, node.dataMu, node.openMu, Cache, Link, and node.mu or watchSet.mu.
package volumefs

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"

	"ramet/internal/storage/volume/cache"
	"ramet/internal/storage/volume/calls"
)

// Link is the way to the server. It is not saved.
var Link calls.Caller

// Cache spares most calls that change nothing. It is not saved.
var Cache = cache.New(&Link)

// call cannot be interrupted, so a save never finds one half done. The reply's data is copied to into.
func call(ctx context.Context, request *calls.Request, into []byte) (reply calls.Reply, err error) {
	if len(request.Path) > calls.MaxPath {
		return reply, linuxerr.ENAMETOOLONG
	}
	ctx.UninterruptibleSleepStart()
	defer ctx.UninterruptibleSleepFinish()
	if reply = Link.Call(request, into); reply.Errno != 0 {
		return reply, linuxerr.ErrorFromUnix(unix.Errno(reply.Errno))
	}
	return reply, nil
}
