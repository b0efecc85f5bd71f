package imagecache

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"path"
	"runtime"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// A reference is a registry's, or a path on the server after one of these.
const layoutPrefix, archivePrefix = "oci:", "docker-archive:"

// isLocal takes oci:5000/app for a registry's, since a path is absolute.
func isLocal(reference string) bool {
	return strings.HasPrefix(reference, layoutPrefix+"/") || strings.HasPrefix(reference, archivePrefix) || strings.HasPrefix(reference, layoutPrefix+".")
}

// canonical returns the form under which a reference is stored.
func canonical(reference string) (string, error) {
	if reference = strings.TrimSpace(reference); isLocal(reference) {
		kind, file, _ := strings.Cut(reference, ":")
		if !path.IsAbs(file) {
			return "", errdefs.Field("image", "%.200q must have an absolute path on the server", reference)
		}
		return kind + ":" + path.Clean(file), nil
	}
	parsed, err := name.ParseReference(reference)
	if err != nil || path.Clean("/"+parsed.Context().RepositoryStr()) != "/"+parsed.Context().RepositoryStr() {
		return "", errdefs.Field("image", "%.200q is not a reference such as python:3.12, oci:/DIR or docker-archive:/FILE", reference)
	}
	return strings.Replace(parsed.Name(), name.DefaultRegistry+"/", "docker.io/", 1), nil
}

func parseMirrors(texts []string) (map[string]string, error) {
	mirrors := make(map[string]string)
	for _, text := range texts {
		of, mirror, named := strings.Cut(text, "=")
		if !named {
			of, mirror = name.DefaultRegistry, of
		}
		registry, err := name.NewRegistry(of)
		if _, mirrorErr := atMirror(mirror, name.MustParseReference("a/b")); err != nil || mirrorErr != nil {
			return nil, fmt.Errorf("--registry-mirror: %q is not HOST, URL, or REGISTRY= and one of those", text)
		}
		mirrors[registry.Name()] = mirror
	}
	return mirrors, nil
}

func atMirror(mirror string, original name.Reference) (name.Reference, error) {
	var options []name.Option
	mirror, plain := strings.CutPrefix(strings.TrimPrefix(mirror, "https://"), "http://")
	if plain {
		options = append(options, name.Insecure)
	}
	separator := ":"
	if _, byDigest := original.(name.Digest); byDigest {
		separator = "@"
	}
	return name.ParseReference(strings.TrimSuffix(mirror, "/")+"/"+original.Context().RepositoryStr()+separator+original.Identifier(), append(options, name.StrictValidation)...)
}

var platform = v1.Platform{OS: "linux", Architecture: runtime.GOARCH}

// open finds an image, by its digest if that is given. done frees its connections.
func (l *Library) open(ctx context.Context, project, reference, digest string, access sandbox.Access) (found v1.Image, done func(), err error) {
	done = func() {}
	if path, is := strings.CutPrefix(reference, archivePrefix); is {
		found, err = tarball.ImageFromPath(path, nil)
		return found, done, err
	} else if isLocal(reference) {
		index, err := layout.ImageIndexFromPath(strings.TrimPrefix(reference, layoutPrefix))
		if err == nil {
			found, err = forThisHost(index, 3)
		}
		return found, done, err
	}
	parsed, err := name.ParseReference(reference)
	if err != nil {
		return nil, done, err
	} else if digest != "" {
		parsed = parsed.Context().Digest(digest)
	}
	fetch := func(from name.Reference, trustedHosts ...string) error {
		way := l.config.Transport(project, trustedHosts...)
		if found, err = remote.Image(from, remote.WithContext(ctx), remote.WithTransport(way), remote.WithPlatform(platform), remote.WithAuthFromKeychain(keychain(access))); err != nil {
			way.CloseIdleConnections()
		}
		done = way.CloseIdleConnections
		return err
	}
	if mirror := l.mirrors[parsed.Context().RegistryStr()]; mirror != "" {
		if there, err := atMirror(mirror, parsed); err == nil && fetch(there, there.Context().RegistryStr()) == nil {
			return found, done, nil
		}
	}
	err = fetch(parsed)
	return found, done, err
}

func forThisHost(index v1.ImageIndex, depth int) (v1.Image, error) {
	manifest, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	fitting := slices.DeleteFunc(slices.Clone(manifest.Manifests), func(d v1.Descriptor) bool { return d.Platform != nil && !d.Platform.Satisfies(platform) })
	if len(fitting) != 1 || depth == 0 {
		return nil, fmt.Errorf("it holds %d images for %s, and must hold one", len(fitting), platform)
	} else if !fitting[0].MediaType.IsIndex() {
		return index.Image(fitting[0].Digest)
	}
	if index, err = index.ImageIndex(fitting[0].Digest); err != nil {
		return nil, err
	}
	return forThisHost(index, depth-1)
}

// keychain has a caller's logins. Only an admin also gets those of the server's Docker configuration.
type keychain sandbox.Access

func (k keychain) Resolve(resource authn.Resource) (authn.Authenticator, error) {
	for host, login := range k.Credentials {
		if registry, err := name.NewRegistry(host); err == nil && registry.Name() == resource.RegistryStr() {
			return &authn.Basic{Username: login.Username, Password: login.Password}, nil
		}
	}
	if k.Admin {
		return authn.DefaultKeychain.Resolve(resource)
	}
	return authn.Anonymous, nil
}

// explain blames a pull's failure on the image, unless it is known to be the host's.
func explain(reference string, err error) error {
	code := errdefs.Invalid
	if classified, ok := errors.AsType[*errdefs.Error](err); ok {
		code = classified.Code
	} else if refusal, ok := errors.AsType[*transport.Error](err); ok {
		switch refusal.StatusCode {
		case http.StatusNotFound:
			code = errdefs.NotFound
		case http.StatusUnauthorized, http.StatusForbidden:
			code, err = errdefs.PermissionDenied, fmt.Errorf("it does not exist, or needs other credentials: %w", err)
		default:
			code = errdefs.Unavailable
		}
	} else if _, ok := errors.AsType[*net.OpError](err); ok {
		code = errdefs.Unavailable
	}
	return &errdefs.Error{Code: code, Field: "image", Message: fmt.Sprintf("image: %s: %.1000s", reference, err)}
}
