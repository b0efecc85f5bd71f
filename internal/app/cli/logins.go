package cli

import (
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	ramet "ramet/sdk/go"
)

// imagesIn returns the images that a Dockerfile takes from registries, so that only the logins for those are sent to the server.
// It finds none in a Dockerfile that is wrong, and leaves it to the server to say what is wrong.
func imagesIn(dockerfile string, buildArgs map[string]string) []string {
	parsed, err := parser.Parse(strings.NewReader(strings.ReplaceAll(dockerfile, "\r\n", "\n")))
	if err != nil {
		return nil
	}
	stages, globalArgs, err := instructions.Parse(parsed.AST, nil)
	if err != nil {
		return nil
	}
	globals := dockerfileArgs{lexer: shell.NewLex(parsed.EscapeToken), given: buildArgs}
	for _, command := range globalArgs {
		globals.declare(command)
	}

	var images []string
	isStage := make(map[string]bool)
	add := func(source string) {
		if source != "" && !isStage[strings.ToLower(source)] && !localImagePattern.MatchString(source) {
			images = append(images, source)
		}
	}
	for _, stage := range stages {
		add(globals.expand(stage.BaseName))
		isStage[strings.ToLower(stage.Name)] = true
		for _, command := range stage.Commands {
			switch command := command.(type) {
			case *instructions.RunCommand:
				for _, mount := range instructions.GetMounts(command) {
					add(mount.From)
				}
			case *instructions.CopyCommand:
				add(command.From)
			}
		}
	}
	return images
}

// localImagePattern matches the sources that come from no registry. A number is that of a stage.
var localImagePattern = regexp.MustCompile(`^(scratch$|\d+$|template:|oci:|docker-archive:)`)

// dockerfileArgs are the ARGs that a Dockerfile has declared up to some line.
type dockerfileArgs struct {
	lexer *shell.Lex
	// given are the values of --build-arg.
	given map[string]string
	// declared has NAME=VALUE. A later entry overrides an earlier one.
	declared []string
}

func (a *dockerfileArgs) declare(command instructions.ArgCommand) {
	for _, arg := range command.Args {
		if value, isGiven := a.given[arg.Key]; isGiven {
			a.declared = append(a.declared, arg.Key+"="+value)
		} else if arg.Value != nil {
			a.declared = append(a.declared, arg.Key+"="+a.expand(*arg.Value))
		}
	}
}

// expand returns nothing for a word that is wrong.
func (a *dockerfileArgs) expand(word string) string {
	expanded, _, err := a.lexer.ProcessWord(word, shell.EnvsFromSlice(a.declared))
	if err != nil {
		return ""
	}
	return expanded
}

// loginsFor returns the logins that Docker has for the registries of some images, by registry.
// It only warns of a login that cannot be read, since the image may be public.
func loginsFor(images ...string) map[string]ramet.Login {
	logins := make(map[string]ramet.Login)
	// A credential helper is a program, and too slow to run for each image of a long list.
	isSettled := make(map[string]bool)
	for _, image := range images {
		reference, err := name.ParseReference(image)
		if err != nil || localImagePattern.MatchString(image) {
			continue
		}
		repository := reference.Context()
		registry := repository.RegistryStr()
		if isSettled[registry] {
			continue
		}
		isSettled[registry] = true
		login, err := dockerLogin(repository)
		if err != nil {
			fmt.Fprintf(os.Stderr, "ramet: going on without a login, since Docker's for %s cannot be read: %s\n", registry, printable(err.Error(), ""))
		}
		if login != (ramet.Login{}) {
			logins[registry] = login
		}
	}
	return logins
}

// loginsAt returns the logins that Docker has for some registries, which must all have one.
func loginsAt(registries []string) (map[string]ramet.Login, error) {
	logins := make(map[string]ramet.Login)
	for _, host := range registries {
		registry, err := name.NewRegistry(host)
		if err != nil {
			return nil, fmt.Errorf("--registry-login: %w", err)
		}
		login, err := dockerLogin(registry)
		if err != nil {
			return nil, fmt.Errorf("--registry-login: Docker's login for %s cannot be read: %w", host, err)
		}
		if login == (ramet.Login{}) {
			return nil, fmt.Errorf("--registry-login: Docker has no login for %s; run docker login first", host)
		}
		logins[registry.RegistryStr()] = login
	}
	return logins, nil
}

// dockerLogin returns an empty login if Docker has none.
func dockerLogin(repository authn.Resource) (ramet.Login, error) {
	authenticator, err := authn.DefaultKeychain.Resolve(repository)
	if err != nil {
		return ramet.Login{}, err
	}
	login, err := authenticator.Authorization()
	if err != nil {
		return ramet.Login{}, err
	}
	if login.Password == "" && login.IdentityToken == "" && login.RegistryToken == "" {
		return ramet.Login{}, nil
	}
	return ramet.Login{Username: login.Username, Password: login.Password, IdentityToken: login.IdentityToken, RegistryToken: login.RegistryToken}, nil
}
