package imagecache

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// loginFor returns the caller's login, or an empty one. Only an admin also gets the logins of the server's Docker configuration.
func loginFor(access sandbox.Access, repository name.Repository) (authn.AuthConfig, error) {
	for key, login := range access.Credentials {
		if namesRegistry(key, repository.Registry) {
			return authn.AuthConfig{
				Username:      login.Username,
				Password:      login.Password,
				IdentityToken: login.IdentityToken,
				RegistryToken: login.RegistryToken,
			}, nil
		}
	}
	if !access.Admin {
		return authn.AuthConfig{}, nil
	}
	login, err := dockerLogin(repository)
	if err != nil {
		return authn.AuthConfig{}, errdefs.New(errdefs.Invalid, "the server's Docker configuration gives no login for %s: %v", repository.RegistryStr(), err)
	}
	return *login, nil
}

func dockerLogin(repository name.Repository) (*authn.AuthConfig, error) {
	authenticator, err := authn.DefaultKeychain.Resolve(repository)
	if err != nil {
		return nil, err
	}
	return authenticator.Authorization()
}

// namesRegistry takes a host, or a URL as Docker's configuration may have it.
func namesRegistry(key string, registry name.Registry) bool {
	host := strings.TrimPrefix(strings.TrimPrefix(key, "https://"), "http://")
	host, _, _ = strings.Cut(host, "/")
	named, err := name.NewRegistry(host)
	return err == nil && named.Name() == registry.Name()
}

// mirrorLogin prefers the operator's login, which is the same for all projects.
func (p *pull) mirrorLogin(mirror name.Repository) (authn.AuthConfig, error) {
	config := p.pins.cache.config
	logins, err := readMirrorLogins(config.MirrorLogins)
	if err != nil {
		config.Log.Error("the mirrors' logins cannot be read", "error", err)
	}
	for key, login := range logins {
		if namesRegistry(key, mirror.Registry) {
			return login, nil
		}
	}
	return loginFor(p.access, mirror)
}

// readMirrorLogins is called for each pull, so that the operator can renew a login without a restart. The path may be empty.
func readMirrorLogins(path string) (map[string]authn.AuthConfig, error) {
	if path == "" {
		return nil, nil
	}
	encoded, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("--registry-mirror-logins: %w", err)
	}
	var file struct {
		Auths map[string]authn.AuthConfig `json:"auths"`
	}
	if json.Unmarshal(encoded, &file) != nil { // The error might quote a password.
		return nil, fmt.Errorf("--registry-mirror-logins: %s is not in the format of Docker's config.json", path)
	}
	for key, login := range file.Auths {
		if login.Password == "" && login.IdentityToken == "" && login.RegistryToken == "" {
			return nil, fmt.Errorf("--registry-mirror-logins: %s has no password or token for %s, and credential helpers are not used", path, key)
		}
	}
	return file.Auths, nil
}
