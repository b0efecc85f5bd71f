package imagecache

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"golang.org/x/sync/errgroup"

	"ramet/internal/image/registry"
	"ramet/internal/sandbox"
)

const (
	// parallelRegistries and parallelPulls, which is for each registry, bound the pulls of one list.
	parallelRegistries = 4
	parallelPulls      = 4
	// maxRateLimitWaits is how often one image of a list waits for its registry's Retry-After.
	maxRateLimitWaits = 3
)

// ListRequest asks for several images. Its functions are called one at a time, with an index into References.
type ListRequest struct {
	References []string
	Access     sandbox.Access
	// Refresh is as in PullRequest.
	Refresh bool
	Watch   func(index int, progress Progress)
	// Finish is called once for each image, unless the context ends first.
	Finish func(index int, record Record, err error)
}

// PullList pulls each image, whatever becomes of the others. Once ctx has ended, it begins no more.
func (c *Cache) PullList(ctx context.Context, project string, request ListRequest) {
	list := &listPull{cache: c, project: project, request: request}
	// A registry that is slow must not hold up the images of another.
	var registries errgroup.Group
	registries.SetLimit(parallelRegistries)
	for _, indexes := range groupByRegistry(request.References) {
		registries.Go(func() error {
			list.pullAll(ctx, indexes)
			return nil
		})
	}
	_ = registries.Wait() // No function returns an error.
}

// groupByRegistry returns the references' indexes. Paths and wrong references form a group together.
func groupByRegistry(references []string) map[string][]int {
	groups := make(map[string][]int)
	for i, reference := range references {
		host := ""
		if parsed, err := name.ParseReference(reference); err == nil && !isLocal(reference) {
			host = parsed.Context().RegistryStr()
		}
		groups[host] = append(groups[host], i)
	}
	return groups
}

// listPull is one call of PullList.
type listPull struct {
	cache   *Cache
	project string
	request ListRequest
	// reporting is held while a function of the request runs.
	reporting sync.Mutex
}

func (l *listPull) pullAll(ctx context.Context, indexes []int) {
	var pulls errgroup.Group
	pulls.SetLimit(parallelPulls)
	for _, index := range indexes {
		pulls.Go(func() error {
			if ctx.Err() != nil {
				return nil
			}
			record, err := l.pullPatiently(ctx, index)
			if ctx.Err() != nil {
				return nil
			}
			l.reporting.Lock()
			defer l.reporting.Unlock()
			l.request.Finish(index, record, err)
			return nil
		})
	}
	_ = pulls.Wait() // No function returns an error.
}

// pullPatiently waits longer for a rate limit than a single pull does, since no sandbox is waiting for the image.
func (l *listPull) pullPatiently(ctx context.Context, index int) (Record, error) {
	watch := func(progress Progress) {
		l.reporting.Lock()
		defer l.reporting.Unlock()
		l.request.Watch(index, progress)
	}
	request := PullRequest{Reference: l.request.References[index], Access: l.request.Access, Refresh: l.request.Refresh, WantsData: true, Watch: watch}
	for waits := 0; ; waits++ {
		record, err := l.cache.Pull(ctx, l.project, request)
		failure, isRegistrys := errors.AsType[*registry.Error](err)
		if !isRegistrys || failure.RetryAfter == 0 || waits == maxRateLimitWaits {
			return record, err
		}
		watch(Progress{Notice: fmt.Sprintf("waiting %v for the registry's rate limit", failure.RetryAfter.Round(time.Second))})
		select {
		case <-time.After(failure.RetryAfter):
		case <-ctx.Done():
			return Record{}, context.Cause(ctx)
		}
	}
}
