package registry

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"ramet/internal/sys/errdefs"
)

const (
	// maxManifestBytes is what the OCI distribution specification asks a client to take.
	maxManifestBytes = 4 << 20
	maxIndexDepth    = 3
	// fewPulls is the rest of a quota from which on the user is told of it.
	fewPulls = 10
)

var acceptedTypes = strings.Join([]string{
	string(types.DockerManifestSchema2), string(types.OCIManifestSchema1), string(types.DockerManifestList), string(types.OCIImageIndex),
}, ",")

// Manifest describes the image for one platform.
type Manifest struct {
	Digest string
	// ResolvedDigest is what the tag stands for: the digest of an index, or else the same as Digest.
	ResolvedDigest string
	Config         v1.Descriptor
	Layers         []v1.Descriptor
}

// document is a manifest or an index.
type document struct {
	SchemaVersion int             `json:"schemaVersion"`
	Config        v1.Descriptor   `json:"config"`
	Layers        []v1.Descriptor `json:"layers"`
	Manifests     []v1.Descriptor `json:"manifests"`

	digest string
}

// Resolve returns the digest that a tag stands for, or an empty string if the registry does not say.
// Docker Hub does not count this as a pull.
func (c *Client) Resolve(ctx context.Context, identifier string) (string, error) {
	header, _, err := c.askForManifest(ctx, http.MethodHead, identifier)
	if err == nil {
		return header.Get("Docker-Content-Digest"), nil
	}
	if errdefs.Is(err, errdefs.Unavailable) {
		return "", err
	}
	return "", context.Cause(ctx) // The registry may lack HEAD, and it explains a refusal only to a GET.
}

// Manifest takes a tag or a digest.
func (c *Client) Manifest(ctx context.Context, identifier string, platform v1.Platform) (Manifest, error) {
	if err := c.checkQuota(ctx, identifier); err != nil {
		return Manifest{}, err
	}
	top, err := c.document(ctx, identifier)
	if err != nil {
		return Manifest{}, err
	}
	current := top
	for depth := 0; current.Manifests != nil; depth++ {
		if depth == maxIndexDepth {
			return Manifest{}, invalid("its indexes are nested more than %d deep", maxIndexDepth)
		}
		child, err := choose(current.Manifests, platform)
		if err != nil {
			return Manifest{}, err
		}
		current, err = c.document(ctx, child.String())
		if err != nil {
			return Manifest{}, err
		}
	}
	return Manifest{Digest: current.digest, ResolvedDigest: top.digest, Config: current.Config, Layers: current.Layers}, nil
}

// checkQuota keeps a pull from going beyond a quota. A request that does not count shows whether the quota has grown back.
func (c *Client) checkQuota(ctx context.Context, identifier string) error {
	if !c.throttle.isQuotaUsedUp.Load() {
		return nil
	}
	header, _, err := c.askForManifest(ctx, http.MethodHead, identifier)
	if errdefs.Is(err, errdefs.Unavailable) {
		return err
	}
	if remaining, found := remainingPulls(header); found && remaining == 0 {
		return errQuotaUsedUp(c.host())
	}
	c.throttle.isQuotaUsedUp.Store(false)
	return nil
}

func choose(manifests []v1.Descriptor, platform v1.Platform) (v1.Hash, error) {
	var offered []string
	for _, descriptor := range manifests {
		if descriptor.Platform == nil || descriptor.Platform.Satisfies(platform) {
			return descriptor.Digest, nil
		}
		offered = append(offered, descriptor.Platform.String())
	}
	return v1.Hash{}, invalid("it has no image for %s, only for [%.300s]", platform, strings.Join(offered, ", "))
}

func (c *Client) document(ctx context.Context, identifier string) (document, error) {
	header, content, err := c.askForManifest(ctx, http.MethodGet, identifier)
	if err != nil {
		return document{}, err
	}
	if remaining, found := remainingPulls(header); found && remaining <= fewPulls {
		c.options.Notify(fmt.Sprintf("pulls left under the rate limit of %s: %d", c.host(), remaining))
	}
	return parseDocument(content, identifier)
}

// parseDocument checks the content against the identifier, if that is a digest.
func parseDocument(content []byte, identifier string) (document, error) {
	algorithm, _, isDigest := strings.Cut(identifier, ":")
	if !isDigest {
		algorithm = "sha256"
	}
	hasher, err := v1.Hasher(algorithm)
	if err != nil {
		return document{}, invalid("its manifest: %v", err)
	}
	hasher.Write(content)
	parsed := document{digest: fmt.Sprintf("%s:%x", algorithm, hasher.Sum(nil))}
	if isDigest && parsed.digest != identifier {
		return document{}, invalid("its manifest has the digest %s, not %s", parsed.digest, identifier)
	}
	if bytes.Count(content, []byte("{")) > maxManifestBytes/128 { // Empty descriptors take many times their size in memory.
		return document{}, newError(errdefs.TooLarge, "its manifest has too many entries")
	}
	if err := json.Unmarshal(content, &parsed); err != nil {
		return document{}, invalid("its manifest cannot be read: %v", err)
	}
	if parsed.SchemaVersion != 2 {
		return document{}, invalid("its manifest has schema %d, and only schema 2 is known", parsed.SchemaVersion)
	}
	return parsed, nil
}

func (c *Client) askForManifest(ctx context.Context, method, identifier string) (http.Header, []byte, error) {
	for retries := (backoff{client: c}); ; {
		hold := c.throttle.hold()
		if hold > maxWait {
			return nil, nil, errRateLimited(c.host(), hold)
		}
		if hold > time.Second {
			c.options.Notify(fmt.Sprintf("waiting %v for the rate limit of %s", hold.Round(time.Second), c.host()))
		}
		if err := sleep(ctx, hold); err != nil {
			return nil, nil, err
		}
		header, content, err := c.askOnce(ctx, method, identifier)
		if err == nil {
			return header, content, nil
		}
		if err := retries.wait(ctx, err); err != nil {
			return nil, nil, err
		}
	}
}

func (c *Client) askOnce(ctx context.Context, method, identifier string) (http.Header, []byte, error) {
	response, err := c.send(ctx, method, c.url("manifests", identifier), http.Header{"Accept": {acceptedTypes}})
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(io.LimitReader(response.Body, maxManifestBytes+1))
	if err != nil {
		return nil, nil, err
	}
	if len(content) > maxManifestBytes {
		return nil, nil, newError(errdefs.TooLarge, "an image's manifest may take up to %d MiB", maxManifestBytes>>20)
	}
	return response.Header, content, nil
}
