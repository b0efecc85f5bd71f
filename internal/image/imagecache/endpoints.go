package imagecache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"

	"github.com/google/go-containerregistry/pkg/name"

	"ramet/internal/image/registry"
	"ramet/internal/network/egress"
	"ramet/internal/sys/errdefs"
)

// fromRegistry tries the registry's mirror first. The layers that a mirror has given before it fails stay pinned.
func (p *pull) fromRegistry(ctx context.Context) (Record, error) {
	reference, err := name.ParseReference(p.reference)
	if err != nil {
		return Record{}, err
	}
	mirrored, hasMirror := p.mirrored(reference)
	if !hasMirror {
		return p.fromOrigin(ctx, reference)
	}
	record, mirrorErr := p.fromMirror(ctx, mirrored)
	if _, isMirrorsFault := errors.AsType[*registry.Error](mirrorErr); !isMirrorsFault {
		return record, mirrorErr
	}
	if errdefs.Is(mirrorErr, errdefs.NotFound) { // A mirror need not have every image.
		return p.fromOrigin(ctx, reference)
	}

	mirror := mirrored.Context().RegistryStr()
	p.pins.cache.config.Log.Warn("a mirror has failed, so its registry is asked", "mirror", mirror, "image", p.reference, "error", mirrorErr)
	why := fmt.Sprintf("the mirror %s %s", mirror, describeMirrorFailure(mirrorErr))
	p.notify(why + "; asking " + reference.Context().RegistryStr())
	record, err = p.fromOrigin(ctx, reference)
	if err != nil {
		return Record{}, fmt.Errorf("%s; at the registry: %w", why, err)
	}
	return record, nil
}

// describeMirrorFailure quotes nothing, since the mirror and its storage may be closed to the project.
func describeMirrorFailure(err error) string {
	switch errdefs.From(err).Code {
	case errdefs.PermissionDenied:
		return "has refused the pull, or has led to a closed address (see --registry-mirror-logins, and the server's log)"
	case errdefs.Unavailable:
		return "is unavailable (see the server's log)"
	}
	return "has given a wrong answer (see the server's log)"
}

func (p *pull) mirrored(reference name.Reference) (_ name.Reference, found bool) {
	mirror := p.pins.cache.mirrors[reference.Context().RegistryStr()]
	if mirror == "" {
		return nil, false
	}
	mirrored, err := atMirror(mirror, reference)
	return mirrored, err == nil
}

func (p *pull) fromMirror(ctx context.Context, reference name.Reference) (Record, error) {
	repository := reference.Context()
	login, err := p.mirrorLogin(repository)
	if err != nil {
		return Record{}, err
	}
	// The operator has named the mirror, so the egress rules apply neither to it nor to the storage and the token service that it names.
	host := (&url.URL{Host: repository.RegistryStr()}).Hostname()
	connections := p.pins.cache.config.Transport(p.pins.project, host, egress.AnyUnguardedHost)
	return p.fromEndpoint(ctx, reference, registry.Options{Login: login, Transport: connections, IsMirror: true})
}

func (p *pull) fromOrigin(ctx context.Context, reference name.Reference) (Record, error) {
	login, err := loginFor(p.access, reference.Context())
	if err != nil {
		return Record{}, err
	}
	return p.fromEndpoint(ctx, reference, registry.Options{Login: login, Transport: p.pins.cache.config.Transport(p.pins.project)})
}

// fromEndpoint completes the options.
func (p *pull) fromEndpoint(ctx context.Context, reference name.Reference, options registry.Options) (Record, error) {
	options.Project = p.pins.project
	options.Repository = reference.Context()
	options.Notify = p.notify
	client := p.pins.cache.registries.NewClient(options)
	defer client.Close()

	if p.digest == "" && p.known.ResolvedDigest != "" {
		// To ask only for the digest does not count against a quota of pulls.
		resolved, err := client.Resolve(ctx, reference.Identifier())
		if err != nil {
			return Record{}, err
		}
		if resolved == p.known.ResolvedDigest {
			if record, isHere := p.keepKnown(ctx, resolved); isHere {
				return record, nil
			}
		}
	}
	s, err := remoteSource(ctx, client, cmp.Or(p.digest, reference.Identifier()))
	if err != nil {
		return Record{}, err
	}
	return p.fromSource(ctx, s)
}
