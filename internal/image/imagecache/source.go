package imagecache

import (
	"context"
	"fmt"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"ramet/internal/sandbox"
)

var platform = v1.Platform{OS: "linux", Architecture: runtime.GOARCH}

// maxIndexDepth is how deep the indexes of an OCI layout may be nested.
const maxIndexDepth = 3

// openSource finds the image of a pull. After a success, the caller calls closeSource to free the connections.
func (p *pull) openSource(ctx context.Context) (_ v1.Image, closeSource func(), _ error) {
	if isLocal(p.reference) {
		image, err := openLocal(p.reference)
		return image, func() {}, err
	}
	reference, err := name.ParseReference(p.reference)
	if err != nil {
		return nil, nil, err
	}
	if p.digest != "" {
		reference = reference.Context().Digest(p.digest)
	}
	if mirrored, found := p.pins.cache.mirrored(reference); found {
		// The operator has named the mirror, so the project's egress rules do not apply to it.
		image, closeSource, err := p.openRemote(ctx, mirrored, mirrored.Context().RegistryStr())
		if err == nil {
			return image, closeSource, nil
		}
	}
	return p.openRemote(ctx, reference)
}

func (c *Cache) mirrored(reference name.Reference) (_ name.Reference, found bool) {
	mirror := c.mirrors[reference.Context().RegistryStr()]
	if mirror == "" {
		return nil, false
	}
	mirrored, err := atMirror(mirror, reference)
	return mirrored, err == nil
}

func (p *pull) openRemote(ctx context.Context, reference name.Reference, trustedHosts ...string) (_ v1.Image, closeSource func(), _ error) {
	connections := p.pins.cache.config.Transport(p.pins.project, trustedHosts...)
	image, err := remote.Image(reference,
		remote.WithContext(ctx),
		remote.WithTransport(connections),
		remote.WithPlatform(platform),
		remote.WithAuthFromKeychain(keychain(p.access)),
	)
	if err != nil {
		connections.CloseIdleConnections()
		return nil, nil, err
	}
	return image, connections.CloseIdleConnections, nil
}

func openLocal(reference string) (v1.Image, error) {
	if file, isArchive := strings.CutPrefix(reference, archivePrefix); isArchive {
		return tarball.ImageFromPath(file, nil)
	}
	index, err := layout.ImageIndexFromPath(strings.TrimPrefix(reference, layoutPrefix))
	if err != nil {
		return nil, err
	}
	return imageForThisHost(index, maxIndexDepth)
}

func imageForThisHost(index v1.ImageIndex, depth int) (v1.Image, error) {
	manifest, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	var fitting []v1.Descriptor
	for _, descriptor := range manifest.Manifests {
		if descriptor.Platform == nil || descriptor.Platform.Satisfies(platform) {
			fitting = append(fitting, descriptor)
		}
	}
	if len(fitting) != 1 || depth == 0 {
		return nil, fmt.Errorf("it holds %d images for %s, and must hold one", len(fitting), platform)
	}
	if !fitting[0].MediaType.IsIndex() {
		return index.Image(fitting[0].Digest)
	}
	nested, err := index.ImageIndex(fitting[0].Digest)
	if err != nil {
		return nil, err
	}
	return imageForThisHost(nested, depth-1)
}

// keychain has a caller's logins. Only an admin also gets the logins of the server's Docker configuration.
type keychain sandbox.Access

func (k keychain) Resolve(resource authn.Resource) (authn.Authenticator, error) {
	for host, login := range k.Credentials {
		registry, err := name.NewRegistry(host)
		if err == nil && registry.Name() == resource.RegistryStr() {
			return &authn.Basic{Username: login.Username, Password: login.Password}, nil
		}
	}
	if k.Admin {
		return authn.DefaultKeychain.Resolve(resource)
	}
	return authn.Anonymous, nil
}
