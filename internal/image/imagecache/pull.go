package imagecache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"ramet/internal/image/builtin"
	"ramet/internal/image/imageconfig"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

const (
	pullTimeout = 2 * time.Hour
	// maxPullAttempts allows for a tight budget, under which another pull may evict an image before it is pinned.
	maxPullAttempts = 3
)

// Progress says how far one layer of a pull has come, or has only a notice.
type Progress struct {
	// Notice tells the user why the pull waits, or turns to another source.
	Notice string

	Layer, Layers int
	Bytes, Total  int64
	// Done is set at the layer's end, and Cached if the layer was on the disk or in the object store.
	Done, Cached bool
}

// PullRequest asks for an image.
type PullRequest struct {
	Reference string
	Access    sandbox.Access
	// Refresh asks the source again what a tag stands for, even if the image is on the disk.
	Refresh bool
	// WantsConfig asks the source for the configuration if the record lacks it. Should that fail, the record comes as it is.
	WantsConfig bool
	// WantsData has Cache.Pull leave all of the image's data on the disk. Otherwise what the object store has is fetched as it is read.
	WantsData bool
	// Watch, if it is set, is told of the progress.
	Watch func(Progress)
	// needsWholeLayers takes all that the disk lacks from the source, and nothing from the object store.
	needsWholeLayers bool
}

// Pull is PinSet.Get for a caller that does not go on to use the image.
func (c *Cache) Pull(ctx context.Context, project string, request PullRequest) (Record, error) {
	pins := c.NewPinSet(project)
	defer pins.Close()
	record, err := pins.Get(ctx, request)
	if err != nil || !request.WantsData {
		return record, err
	}
	err = pins.FetchData(ctx, record.Image)
	if errdefs.Is(err, errdefs.ImageUnavailable) {
		return completeFromSource(ctx, pins, request, record, err)
	}
	return record, err
}

// completeFromSource unpacks the layers whose data the object store has failed to give. Should that fail too, it returns the store's error.
func completeFromSource(ctx context.Context, p *PinSet, request PullRequest, record Record, storeErr error) (Record, error) {
	request.Reference = record.Reference
	request.needsWholeLayers = true
	completed, err := p.pullAndPin(ctx, request, record, record.Digest)
	if err != nil {
		p.cache.config.Log.Warn("neither the object store nor its source has given an image's data", "project", p.project, "error", err)
		return record, storeErr
	}
	return completed, nil
}

// Get pins an image, and first pulls it unless it is on the disk. The pull goes on if the caller gives up.
func (p *PinSet) Get(ctx context.Context, request PullRequest) (Record, error) {
	reference, err := canonical(request.Reference)
	if err != nil {
		return Record{}, err
	}
	request.Reference = reference
	if isLocal(reference) && !request.Access.Admin {
		return Record{}, &errdefs.Error{Code: errdefs.PermissionDenied, Field: "image", Message: "image: only an admin key can name a path on the server"}
	}
	record, found, err := p.cache.findRecord(ctx, p.project, reference)
	if err != nil {
		return Record{}, err
	}
	if !found || request.Refresh {
		return p.pullAndPin(ctx, request, record, "")
	}
	isHere, err := p.Fetch(ctx, record.Image)
	if err != nil {
		return Record{}, err
	}
	if isHere && request.WantsConfig && record.Config.IsZero() {
		return p.withConfig(ctx, request, record), nil
	}
	if isHere {
		return record, nil
	}
	return p.pullAndPin(ctx, request, record, record.Digest) // An evicted image comes back as it was, whatever its tag stands for now.
}

// withConfig completes a record of an older release. The image works without its source, so a failure changes nothing.
func (p *PinSet) withConfig(ctx context.Context, request PullRequest, record Record) Record {
	completed, err := p.pullAndPin(ctx, request, record, record.Digest)
	if err != nil {
		p.cache.config.Log.Warn("an image's configuration cannot be read from its source", "project", p.project, "error", err)
		return record
	}
	return completed
}

// pullAndPin shares one pull among the callers that ask for the same. known and digest are as in pull.
func (p *PinSet) pullAndPin(ctx context.Context, request PullRequest, known Record, digest string) (Record, error) {
	for range maxPullAttempts {
		job := &pull{pins: p.cache.NewPinSet(p.project), reference: request.Reference, known: known, digest: digest, access: request.Access}
		job.needsWholeLayers = request.needsWholeLayers
		job.checksStore = request.Refresh && request.WantsData && known.Image != "" && p.cache.IsHere(known)
		key := fmt.Sprintf("%q %q %q %v %v %v", p.project, job.reference, job.digest, job.access, job.needsWholeLayers, job.checksStore)
		record, err := p.cache.pulls.Do(ctx, key, request.Watch, job.run)
		if err != nil {
			return Record{}, err
		}
		if p.Use(record.Image) {
			return record, nil
		}
		known = record
		digest = record.Digest
	}
	return Record{}, errdefs.New(errdefs.Unavailable, "the image was evicted as soon as it was pulled; the server needs a larger --image-mib")
}

// pull is one download of an image. It has pins of its own, since it may outlast its callers.
type pull struct {
	pins      *PinSet
	reference string
	// known is the reference's last record, if it has one.
	known Record
	// digest, if it is set, is the one that the image must have.
	digest string
	access sandbox.Access
	// needsWholeLayers is as in PullRequest.
	needsWholeLayers bool
	// checksStore is set when a user pulls what the disk has already. Such a pull would not come upon a lost object by itself.
	checksStore bool

	report func(Progress)
	// layers has the image's layers, or after a failure those that were found or finished.
	layers []string
	// storeHasFailed keeps each further layer from waiting for the object store.
	storeHasFailed atomic.Bool
}

func (p *pull) notify(text string) { p.report(Progress{Notice: text}) }

func (p *pull) run(ctx context.Context, report func(Progress)) (Record, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, pullTimeout, errPullTimeout)
	defer cancel()
	p.report = report
	record, err := p.storeImage(ctx)
	if err == nil {
		p.pins.Close()
		return record, nil
	}
	if ctx.Err() != nil || errdefs.Is(err, errdefs.Unavailable) {
		p.pins.Close() // The failure may pass, so the finished layers stay for the next pull.
	} else {
		p.pins.unpinAll()
		p.pins.cache.Discard(p.layers...)
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return Record{}, err
	}
	return Record{}, explain(p.reference, cmp.Or(context.Cause(ctx), err))
}

var errPullTimeout = errdefs.New(errdefs.Unavailable, "a pull may take at most %v; the next one keeps the layers that are finished", pullTimeout)

func (p *pull) storeImage(ctx context.Context) (Record, error) {
	record, err := p.fromReference(ctx)
	if err != nil {
		return Record{}, err
	}
	record.PulledAt = time.Now().UTC()
	cache := p.pins.cache
	if err := cache.Share(ctx, record.Project, record.Image); err != nil {
		return Record{}, storeFailure(err)
	}
	if err := cache.config.Store.PutImage(ctx, record); err != nil {
		return Record{}, storeFailure(err)
	}
	p.repairStore(ctx, record.Image)
	return record, nil
}

func (p *pull) fromReference(ctx context.Context) (Record, error) {
	if !isLocal(p.reference) {
		return p.fromRegistry(ctx)
	}
	s, err := localSource(p.reference)
	if err != nil {
		return Record{}, err
	}
	return p.fromSource(ctx, s)
}

// fromSource pins the source's image, and returns a record that is yet to be stored.
func (p *pull) fromSource(ctx context.Context, s source) (Record, error) {
	if p.digest != "" && p.digest != s.digest {
		return Record{}, errdefs.New(errdefs.Conflict, "it was evicted, and its source has changed since; pull it to take the new one")
	}
	if p.digest != "" { // The tag was not asked for.
		s.resolvedDigest = p.known.ResolvedDigest
	}
	if s.digest == p.known.Digest && !p.known.Config.IsZero() {
		if record, isHere := p.keepKnown(ctx, s.resolvedDigest); isHere {
			return record, nil
		}
	}
	file, err := s.config()
	if err != nil {
		return Record{}, err
	}
	record := Record{
		Project:        p.pins.project,
		Reference:      p.reference,
		Digest:         s.digest,
		ResolvedDigest: s.resolvedDigest,
		Defaults:       imageconfig.Defaults(file.Config),
		Layers:         len(s.blobs),
	}
	if err := sandbox.CheckDefaults(record.Defaults); err != nil {
		return Record{}, err
	}
	record.Config, err = imageconfig.New(file.Config)
	if err != nil {
		return Record{}, err
	}
	record.Image, err = p.convert(ctx, s.blobs, file.RootFS.DiffIDs)
	if err != nil {
		return Record{}, err
	}
	record.Bytes = p.pins.cache.BytesOf(p.layers)
	return record, nil
}

// keepKnown pins the image of the last record, if the disk or the object store has it.
func (p *pull) keepKnown(ctx context.Context, resolvedDigest string) (_ Record, isHere bool) {
	if !p.tryStore(ctx, p.pins.Fetch, p.known.Image) {
		return Record{}, false
	}
	p.reportCached(p.known.Layers)
	record := p.known
	record.ResolvedDigest = resolvedDigest
	return record, true
}

// tryStore reports whether an image or a layer is now pinned. The source has it too, so a store that fails does not fail the pull.
func (p *pull) tryStore(ctx context.Context, fetch func(context.Context, string) (bool, error), name string) bool {
	if p.needsWholeLayers || p.storeHasFailed.Load() {
		return false
	}
	isHere, err := fetch(ctx, name)
	if err != nil && !p.storeHasFailed.Swap(true) {
		p.pins.cache.config.Log.Warn("the object store has failed, so an image is converted again", "image", p.reference, "error", err)
		p.notify("the object store has failed, so the layers come from the image's source")
	}
	return isHere
}

// convert returns the image that has some layers. An image or a layer that the object store has is not converted again.
func (p *pull) convert(ctx context.Context, blobs []blob, ids []v1.Hash) (image string, _ error) {
	found, err := p.pins.findLayers(ctx, ids)
	if err != nil {
		return "", storeFailure(err)
	}
	if !slices.Contains(found, "") {
		image = p.pins.nameFor("image", found) + builtin.Extension
		if p.tryStore(ctx, p.pins.Fetch, image) {
			p.layers = found
			p.reportCached(len(found))
			return image, nil
		}
	}
	layers := &download{
		pins:   p.pins,
		report: p.report,
		names:  found,
		fetch:  func(name string) bool { return p.tryStore(ctx, p.pins.FetchLayer, name) },

		needsWholeLayers: p.needsWholeLayers,
	}
	err = layers.run(ctx, blobs, ids)
	p.layers = slices.DeleteFunc(layers.names, func(name string) bool { return name == "" })
	if err != nil {
		return "", err
	}
	return p.pins.Assemble(ctx, p.layers)
}

func (p *pull) reportCached(layers int) {
	for i := range layers {
		p.report(Progress{Layer: i + 1, Layers: layers, Done: true, Cached: true})
	}
}

// storeFailure keeps a failure of the object store or the database from being blamed on the image. err may be nil.
func storeFailure(err error) error {
	if _, isClassified := errors.AsType[*errdefs.Error](err); isClassified || err == nil {
		return err
	}
	if errors.Is(err, syscall.ENOSPC) {
		return errdefs.New(errdefs.NoSpace, "the server's disk has no room for the image")
	}
	return errdefs.New(errdefs.Unavailable, "the server's storage has failed: %v", err)
}

// pullError is a pull's failure as its callers get it.
type pullError struct {
	explained *errdefs.Error
	cause     error
}

func (e *pullError) Error() string { return e.explained.Message }

func (e *pullError) Unwrap() []error { return []error{e.explained, e.cause} }

// explain blames a pull's failure on the image, unless the failure has a class.
func explain(reference string, err error) error {
	code := errdefs.Invalid
	if classified, ok := errors.AsType[*errdefs.Error](err); ok {
		code = classified.Code
	}
	message := fmt.Sprintf("image: %s: %.1000s", reference, err)
	return &pullError{explained: &errdefs.Error{Code: code, Field: "image", Message: message}, cause: err}
}
