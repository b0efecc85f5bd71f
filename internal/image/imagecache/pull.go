package imagecache

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"ramet/internal/image/imageconfig"
	"ramet/internal/image/layer"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

const (
	pullTimeout    = 2 * time.Hour
	maxConfigBytes = 8 << 20
	// maxPullAttempts allows for a tight budget, under which another pull may evict an image before it is pinned.
	maxPullAttempts = 3
)

// Progress says how far one layer of a pull has come.
type Progress struct {
	Layer, Layers int
	Bytes, Total  int64
	// Done is set at the layer's end, and Cached if the layer was on the disk already.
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
	// Watch, if it is set, is told of the progress.
	Watch func(Progress)
}

// Pull is PinSet.Get for a caller that does not go on to use the image.
func (c *Cache) Pull(ctx context.Context, project string, request PullRequest) (Record, error) {
	pins := c.NewPinSet(project)
	defer pins.Close()
	return pins.Get(ctx, request)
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
		return p.pullAndPin(ctx, request, "")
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
	return p.pullAndPin(ctx, request, record.Digest) // An evicted image comes back as it was, whatever its tag stands for now.
}

// withConfig completes a record of an older release. The image works without its source, so a failure changes nothing.
func (p *PinSet) withConfig(ctx context.Context, request PullRequest, record Record) Record {
	completed, err := p.pullAndPin(ctx, request, record.Digest)
	if err != nil {
		p.cache.config.Log.Warn("an image's configuration cannot be read from its source", "project", p.project, "error", err)
		return record
	}
	return completed
}

// pullAndPin shares one pull among the callers that ask for the same. digest may be empty.
func (p *PinSet) pullAndPin(ctx context.Context, request PullRequest, digest string) (Record, error) {
	for range maxPullAttempts {
		job := &pull{pins: p.cache.NewPinSet(p.project), reference: request.Reference, digest: digest, access: request.Access}
		key := fmt.Sprintf("%q %q %q %v", p.project, job.reference, job.digest, job.access)
		record, err := p.cache.pulls.Do(ctx, key, request.Watch, job.run)
		if err != nil {
			return Record{}, err
		}
		if p.Use(record.Image) {
			return record, nil
		}
		digest = record.Digest
	}
	return Record{}, errdefs.New(errdefs.Unavailable, "the image was evicted as soon as it was pulled; the server needs a larger --image-mib")
}

// pull is one download of an image. It has pins of its own, since it may outlast its callers.
type pull struct {
	pins      *PinSet
	reference string
	// digest, if it is set, is the one that the image must have.
	digest string
	access sandbox.Access

	report func(Progress)
	// layers is set once the image's configuration has been read.
	layers []string
	// failed is set once the download of any layer has failed.
	failed atomic.Bool
}

func (p *pull) run(ctx context.Context, report func(Progress)) (Record, error) {
	ctx, cancel := context.WithTimeout(ctx, pullTimeout)
	defer cancel()
	p.report = report
	record, err := p.storeImage(ctx)
	if err == nil {
		p.pins.Close()
		return record, nil
	}
	p.pins.unpinAll()
	p.pins.cache.Discard(p.layers...)
	if ctx.Err() != nil {
		return Record{}, err
	}
	return Record{}, explain(p.reference, err)
}

func (p *pull) storeImage(ctx context.Context) (Record, error) {
	cache := p.pins.cache
	source, closeSource, err := p.openSource(ctx)
	if err != nil {
		return Record{}, err
	}
	defer closeSource()
	digest, err := p.identify(source)
	if err != nil {
		return Record{}, err
	}
	config, err := readConfig(source)
	if err != nil {
		return Record{}, err
	}
	runConfig, err := runConfigOf(source)
	if err != nil {
		return Record{}, err
	}
	for _, id := range config.RootFS.DiffIDs {
		p.layers = append(p.layers, p.pins.scoped(id.Hex))
	}
	record := Record{
		Project:   p.pins.project,
		Reference: p.reference,
		Digest:    digest,
		Defaults:  imageconfig.Defaults(runConfig.Spec()),
		Config:    runConfig,
		Layers:    len(p.layers),
		PulledAt:  time.Now().UTC(),
	}
	if err := sandbox.CheckDefaults(record.Defaults); err != nil {
		return Record{}, err
	}
	if err := p.downloadLayers(ctx, source, config.RootFS.DiffIDs); err != nil {
		return Record{}, err
	}
	record.Image, err = p.pins.Assemble(ctx, p.layers)
	if err != nil {
		return Record{}, err
	}
	record.Bytes = cache.BytesOf(p.layers)
	if err := cache.Share(ctx, record.Project, record.Image); err != nil {
		return Record{}, err
	}
	if err := cache.config.Store.PutImage(ctx, record); err != nil {
		return Record{}, err
	}
	return record, nil
}

// identify returns the digest that the record keeps: that of the manifest, or of the configuration for an image at a path.
func (p *pull) identify(source v1.Image) (string, error) {
	// An archive has no manifest, and to make one would compress all of its layers.
	if !strings.HasPrefix(p.reference, archivePrefix) {
		if err := checkConfigSize(source); err != nil {
			return "", err
		}
	}
	digestOf := source.Digest
	if isLocal(p.reference) {
		digestOf = source.ConfigName
	}
	digest, err := digestOf()
	if err != nil {
		return "", err
	}
	if p.digest != "" && p.digest != digest.String() {
		return "", errdefs.New(errdefs.Conflict, "it was evicted, and its source has changed since; pull it to take the new one")
	}
	return digest.String(), nil
}

func checkConfigSize(source v1.Image) error {
	manifest, err := source.Manifest()
	if err != nil {
		return err
	}
	if manifest.Config.Size <= 0 || manifest.Config.Size > maxConfigBytes {
		return errdefs.New(errdefs.TooLarge, "an image's configuration may take up to %d MiB", maxConfigBytes>>20)
	}
	return nil
}

// readConfig refuses an image that this host cannot run.
func readConfig(source v1.Image) (*v1.ConfigFile, error) {
	config, err := source.ConfigFile()
	if err != nil {
		return nil, err
	}
	otherOS := config.OS != "" && config.OS != platform.OS
	otherArchitecture := config.Architecture != "" && config.Architecture != platform.Architecture
	if otherOS || otherArchitecture {
		return nil, fmt.Errorf("it is for %.20s/%.20s, and this host is %s", config.OS, config.Architecture, platform)
	}
	if len(config.RootFS.DiffIDs) > layer.MaxLayers {
		return nil, errdefs.New(errdefs.TooLarge, "an image may have up to %d layers", layer.MaxLayers)
	}
	return config, nil
}

// runConfigOf reads the configuration again, since the type that the source parses it into lacks some of Docker's fields.
func runConfigOf(source v1.Image) (imageconfig.Config, error) {
	encoded, err := source.RawConfigFile()
	if err != nil {
		return imageconfig.Config{}, err
	}
	var file struct {
		Config imageconfig.Spec `json:"config"`
	}
	if err := json.Unmarshal(encoded, &file); err != nil {
		return imageconfig.Config{}, err
	}
	return imageconfig.New(file.Config)
}

// explain blames a pull's failure on the image, unless the failure is known to be the host's or the registry's.
func explain(reference string, err error) error {
	code, cause := classify(err)
	return &errdefs.Error{Code: code, Field: "image", Message: fmt.Sprintf("image: %s: %.1000s", reference, cause)}
}

func classify(err error) (errdefs.Code, error) {
	if classified, ok := errors.AsType[*errdefs.Error](err); ok {
		return classified.Code, err
	}
	if refusal, ok := errors.AsType[*transport.Error](err); ok {
		switch refusal.StatusCode {
		case http.StatusNotFound:
			return errdefs.NotFound, err
		case http.StatusUnauthorized, http.StatusForbidden:
			return errdefs.PermissionDenied, fmt.Errorf("it does not exist, or needs other credentials: %w", err)
		}
		return errdefs.Unavailable, err
	}
	if _, ok := errors.AsType[*net.OpError](err); ok {
		return errdefs.Unavailable, err
	}
	return errdefs.Invalid, err
}
