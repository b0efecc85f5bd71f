package cli

import (
	"cmp"
	"os"
	"regexp"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	ramet "ramet/sdk/go"
)

var (
	// argPattern matches an ARG with a default, and gives its name and that default.
	argPattern = regexp.MustCompile(`(?im)^\s*ARG\s+(\w+)="?([^\s"]*)`)
	// sourcePattern matches a FROM or a --from, and gives its image and the name of its stage.
	sourcePattern = regexp.MustCompile(`(?im)(?:^\s*FROM\s+(?:--\S+\s+)*|--from=)"?([^\s"]+)"?(?:[ \t]+AS[ \t]+(\S+))?`)
	// localImagePattern matches the images that come from no registry.
	localImagePattern = regexp.MustCompile(`^(scratch$|\d+$|template:|oci:|docker-archive:)`)
)

// imagesIn returns the images that a Dockerfile takes from registries. It reads the file only well enough to choose which logins to send.
func imagesIn(dockerfile string, buildArgs map[string]string) []string {
	defaults := make(map[string]string)
	for _, match := range argPattern.FindAllStringSubmatch(dockerfile, -1) {
		defaults[match[1]] = cmp.Or(defaults[match[1]], match[2])
	}
	valueOf := func(expression string) string {
		variable, fallback, _ := strings.Cut(expression, ":-")
		return cmp.Or(buildArgs[variable], defaults[variable], fallback)
	}
	var images []string
	stages := make(map[string]bool)
	for _, match := range sourcePattern.FindAllStringSubmatch(dockerfile, -1) {
		image := os.Expand(match[1], valueOf)
		if !stages[strings.ToLower(image)] && !localImagePattern.MatchString(image) {
			images = append(images, image)
		}
		stages[strings.ToLower(match[2])] = true
	}
	return images
}

// loginsFor returns the logins that Docker has for the registries of some images, by registry.
func loginsFor(images ...string) map[string]ramet.Login {
	logins := make(map[string]ramet.Login)
	for _, image := range images {
		reference, err := name.ParseReference(image)
		if err != nil || localImagePattern.MatchString(image) {
			continue
		}
		if login, ok := dockerLogin(reference.Context()); ok {
			logins[reference.Context().RegistryStr()] = login
		}
	}
	return logins
}

// dockerLogin takes a failure for a missing login, since the image may be public.
func dockerLogin(repository name.Repository) (ramet.Login, bool) {
	authenticator, err := authn.DefaultKeychain.Resolve(repository)
	if err != nil {
		return ramet.Login{}, false
	}
	login, err := authenticator.Authorization()
	if err != nil || login.Password == "" {
		return ramet.Login{}, false
	}
	return ramet.Login{Username: login.Username, Password: login.Password}, true
}
