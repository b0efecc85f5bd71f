package imagecache

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"ramet/internal/image/builtin"
	"ramet/internal/image/fetcher"
	"ramet/internal/image/layerdata"
	"ramet/internal/sys/jail"
)

const (
	// reportTimeout bounds what one report of the fetcher's makes the server do.
	reportTimeout = 10 * time.Second
	// maxWaitingReads is how many reports' reads may wait to be stored. More are dropped, since they are only hints.
	maxWaitingReads = 64
	// When a reader finds less than minRoom, its project gives up roomToMake of its cold images.
	minRoom    = 16 << 20
	roomToMake = 256 << 20
)

// fetcherClient is the cache's side of the fetcher.
type fetcherClient struct {
	cache *Cache
	// supervisor is nil until StartFetcher, and so for ever without a store.
	supervisor atomic.Pointer[fetcher.Supervisor]
	reads      chan map[string][]fetcher.Range
	// failures is indexed by fetcher.Cause.
	failures [fetcher.HostFailed + 1]atomic.Uint64
	// problemLoggedAt is used only for one report at a time.
	problemLoggedAt time.Time
}

// StartFetcher starts the process that fetches the data of lazy layers. The caller calls stop, which leaves it to the sandboxes.
func (c *Cache) StartFetcher(place jail.Place, logFile string) (stop func(), err error) {
	ctx, cancel := context.WithCancel(context.Background())
	c.fetcher.cache = c
	c.fetcher.reads = make(chan map[string][]fetcher.Range, maxWaitingReads)
	isStarted := make(chan struct{})
	supervisor, err := fetcher.Start(fetcher.Config{
		ImagesDir: c.config.Dir,
		Store:     c.config.Remote.Access(),
		Jail:      place,
		LogFile:   logFile,
		Log:       c.config.Log,
		OnReport: func(report fetcher.Report) {
			<-isStarted
			c.fetcher.takeReport(ctx, report)
		},
	})
	if err != nil {
		cancel()
		return nil, err
	}
	c.fetcher.supervisor.Store(supervisor)
	close(isStarted)
	var storing sync.WaitGroup
	storing.Go(func() { c.fetcher.storeReads(ctx) })
	return func() {
		cancel()
		supervisor.Close()
		storing.Wait()
	}, nil
}

// notify adds the project's floor to a notice, and sends it.
func (f *fetcherClient) notify(project string, notice fetcher.Notice) {
	supervisor := f.supervisor.Load()
	if supervisor == nil || notice.Scope == "" {
		return
	}
	if builtin.Scope(project) == notice.Scope {
		notice.Floor = f.cache.config.Disk.Use(project).Floor()
	}
	supervisor.Notify(notice)
}

// announce has the fetcher prefetch for an image that has just come to this node, and watch the image's first starts.
func (f *fetcherClient) announce(project, image string, prefetch []byte) {
	if f.supervisor.Load() == nil {
		return
	}
	parts, err := builtin.PartsOf(f.cache.Path(image))
	if err != nil {
		return // Whatever starts the image reports that.
	}
	f.notify(project, fetcher.Notice{Scope: scopeOf(image), Image: image, Prefetch: decodePrefetch(prefetch, parts.Layers)})
}

func (f *fetcherClient) takeReport(ctx context.Context, report fetcher.Report) {
	if !isPlainName(report.Scope) {
		return
	}
	if builtin.Scope(report.Project) != report.Scope {
		report.Project = ""
	}
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	if report.Problem != "" && time.Since(f.problemLoggedAt) > 10*time.Second {
		f.problemLoggedAt = time.Now()
		f.cache.config.Log.Error("an image's data could not be fetched", "project", report.Project, "error", report.Problem)
	}
	for cause := range fetcher.CauseNames {
		f.failures[cause].Add(uint64(report.Failures[cause]))
	}
	if len(report.Reads) > 0 {
		select {
		case f.reads <- report.Reads:
		default:
		}
	}
	for _, layer := range report.Doubted {
		f.renewList(ctx, layer)
	}
	// The fetcher may only have had an old floor.
	if report.NeedsRoom && f.cache.config.Disk.Use(report.Project).Room() < minRoom {
		f.makeRoom(ctx, report.Scope)
	}
	f.notify(report.Project, fetcher.Notice{Scope: report.Scope, Checked: report.Doubted})
}

// FailedFetches counts, by their cause, the fetches that have given a reader an error since the server's start.
func (c *Cache) FailedFetches() map[string]uint64 {
	counts := make(map[string]uint64)
	for cause, name := range fetcher.CauseNames {
		counts[name] = c.fetcher.failures[cause].Load()
	}
	return counts
}

// isPlainName reports whether a name from the fetcher is a project's, and is safe as the name of a file.
func isPlainName(name string) bool { return layerdata.IsName(name) && scopeOf(name) != "" }

// renewList writes a lazy layer's list again. The store may have got the layer anew, under other names of objects or another key.
func (f *fetcherClient) renewList(ctx context.Context, layer string) {
	if !isPlainName(layer) {
		return
	}
	pins := f.cache.NewPinSet("")
	defer pins.unpinAll()
	pins.pin(layer + builtin.IndexExtension)
	if !f.cache.exists(layer + builtin.IndexExtension) {
		return
	}
	if err := (remoteReader{f.cache}).fetchList(ctx, layer); err != nil {
		f.cache.config.Log.Warn("a layer's list of chunks could not be renewed", "layer", layer, "error", err)
	}
}

// makeRoom evicts a project's coldest images.
func (f *fetcherClient) makeRoom(ctx context.Context, scope string) {
	f.cache.evicting.Lock()
	defer f.cache.evicting.Unlock()
	held := f.cache.bytesByScope()
	e := &eviction{cache: f.cache, budget: sum(held) - roomToMake, held: held}
	if err := e.removeColdest(ctx, func(each string) bool { return each == scope }); err != nil {
		f.cache.config.Log.Error("no image can be evicted", "error", err)
	}
}

// storeReads adds what the fetcher has seen to the images' lists in the store, until ctx ends.
func (f *fetcherClient) storeReads(ctx context.Context) {
	for {
		select {
		case byImage := <-f.reads:
			for image, reads := range byImage {
				f.storeReadsOf(ctx, image, reads)
			}
		case <-ctx.Done():
			return
		}
	}
}

// storeReadsOf ignores errors, after which later starts are only slower.
func (f *fetcherClient) storeReadsOf(ctx context.Context, image string, reads []fetcher.Range) {
	if !isPlainName(image) {
		return
	}
	parts, err := builtin.PartsOf(f.cache.Path(image))
	if err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	_ = f.cache.config.Remote.UpdatePrefetch(ctx, image, func(earlier []byte) []byte {
		merged := mergeReads(decodePrefetch(earlier, parts.Layers), reads, parts.Layers, prefetchBudget(f.cache.BytesOf(parts.Layers)))
		return encodePrefetch(merged, parts.Layers)
	})
}
