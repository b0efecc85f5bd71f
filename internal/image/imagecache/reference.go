package imagecache

import (
	"fmt"
	"path"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"ramet/internal/sys/errdefs"
)

// A reference names an image in a registry, or a path on the server after one of these prefixes.
const (
	layoutPrefix  = "oci:"
	archivePrefix = "docker-archive:"
)

// isLocal reports whether a reference is a path. It takes oci:5000/app for a registry's host and port.
func isLocal(reference string) bool {
	for _, prefix := range []string{layoutPrefix + "/", layoutPrefix + ".", archivePrefix} {
		if strings.HasPrefix(reference, prefix) {
			return true
		}
	}
	return false
}

// canonical returns the form under which a reference is stored.
func canonical(reference string) (string, error) {
	reference = strings.TrimSpace(reference)
	if isLocal(reference) {
		kind, file, _ := strings.Cut(reference, ":")
		if !path.IsAbs(file) {
			return "", errdefs.Field("image", "%.200q must have an absolute path on the server", reference)
		}
		return kind + ":" + path.Clean(file), nil
	}
	parsed, err := name.ParseReference(reference)
	if err != nil || !isCleanPath("/"+parsed.Context().RepositoryStr()) {
		return "", errdefs.Field("image", "%.200q is not a reference such as python:3.12, oci:/DIR or docker-archive:/FILE", reference)
	}
	return strings.Replace(parsed.Name(), name.DefaultRegistry+"/", "docker.io/", 1), nil
}

func isCleanPath(text string) bool { return path.Clean(text) == text }

// parseMirrors returns the mirror of each registry that has one.
func parseMirrors(texts []string) (map[string]string, error) {
	mirrors := make(map[string]string)
	for _, text := range texts {
		registry, mirror, err := parseMirror(text)
		if err != nil {
			return nil, fmt.Errorf("--registry-mirror: %q is not HOST, URL, or REGISTRY= and one of those", text)
		}
		mirrors[registry] = mirror
	}
	return mirrors, nil
}

func parseMirror(text string) (registryName, mirror string, _ error) {
	host, mirror, hasRegistry := strings.Cut(text, "=")
	if !hasRegistry {
		host = name.DefaultRegistry
		mirror = text
	}
	registry, err := name.NewRegistry(host)
	if err != nil {
		return "", "", err
	}
	if _, err := atMirror(mirror, name.MustParseReference("a/b")); err != nil {
		return "", "", err
	}
	return registry.Name(), mirror, nil
}

// atMirror returns the reference under which a mirror has an image.
func atMirror(mirror string, original name.Reference) (name.Reference, error) {
	options := []name.Option{name.StrictValidation}
	mirror = strings.TrimPrefix(mirror, "https://")
	mirror, isPlainHTTP := strings.CutPrefix(mirror, "http://")
	if isPlainHTTP {
		options = append(options, name.Insecure)
	}
	separator := ":"
	if _, byDigest := original.(name.Digest); byDigest {
		separator = "@"
	}
	repository := strings.TrimSuffix(mirror, "/") + "/" + original.Context().RepositoryStr()
	return name.ParseReference(repository+separator+original.Identifier(), options...)
}
