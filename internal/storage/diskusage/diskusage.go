// Package diskusage reports what takes the disk of one server, and frees what nothing needs.
//
// It owns no files. It asks the image cache and the back end what they have, and measures the other folders as du does.
package diskusage

import (
	"context"
	"time"

	"ramet/internal/backend"
	"ramet/internal/database"
	"ramet/internal/image/imagecache"
	"ramet/internal/image/template"
	"ramet/internal/sandbox/engine"
	"ramet/internal/storage/volume"
	"ramet/internal/sys/flight"
)

// Kind is a kind of data. The API has these names.
type Kind string

// The kinds.
const (
	Images    Kind = "images"
	Templates Kind = "templates"
	// UnnamedImages are those of deleted or replaced templates and tags.
	UnnamedImages Kind = "unnamed_images"
	BuildSteps    Kind = "build_steps"
	CacheMounts   Kind = "cache_mounts"
	BuiltInImages Kind = "built_in_images"
	Runtimes      Kind = "runtimes"
	Snapshots     Kind = "snapshots"
	// Sandboxes are pauses, background saves, steps and fork points.
	Sandboxes Kind = "sandboxes"
	Volumes   Kind = "volumes"
	Artifacts Kind = "artifacts"
	Logs      Kind = "logs"
	Database  Kind = "database"
	SetAside  Kind = "set_aside"
	Other     Kind = "other"
)

// Total is the disk space of one kind. Data that several kinds share counts for the first of them.
type Total struct {
	Kind        Kind
	Count       int
	Bytes       int64
	Reclaimable int64
	// reclaimableCount is how many of Count a prune would remove.
	reclaimableCount int
}

// Item is one image or one runtime.
type Item struct {
	Kind Kind
	// ID is its name in the data directory. Names has the references and the templates that stand for it.
	ID      string
	Project string
	Names   []string
	// OwnBytes would be freed if only this item went.
	OwnBytes, SharedBytes int64
	IsReclaimable         bool
	UsedAt                time.Time
}

// Report says what takes the disk.
type Report struct {
	Totals []Total
	// Items has the largest first.
	Items []Item
	// RunningBytes is what the running sandboxes have written since their last saves. Those files have no names, so du misses them.
	RunningBytes int64
}

// Config is what a Service is made from.
type Config struct {
	DataDir   string
	DB        *database.DB
	Backend   *backend.Runtime
	Engine    *engine.Engine
	Images    *imagecache.Cache
	Templates *template.Catalog
	Volumes   *volume.Service
}

// maxAtOnce is how many reports and prunes a server works on at a time. Each of them looks at every file of its project.
const maxAtOnce = 2

// Service measures and prunes a data directory. In all its methods, an empty project stands for the whole server.
type Service struct {
	config Config
	// projectLocks leave each project only one place in the queue for slots.
	projectLocks flight.Locks
	slots        chan struct{}
}

// New touches no file.
func New(config Config) *Service {
	return &Service{config: config, slots: make(chan struct{}, maxAtOnce)}
}

func (s *Service) awaitTurn(ctx context.Context, project string) (done func(), _ error) {
	unlock, err := s.projectLocks.Await(ctx, project)
	if err != nil {
		return nil, err
	}
	select {
	case s.slots <- struct{}{}:
	case <-ctx.Done():
		unlock()
		return nil, context.Cause(ctx)
	}
	return func() {
		<-s.slots
		unlock()
	}, nil
}
