// Package docker has the commands with which the host runs Docker and a Compose stack in a sandbox.
//
// Each is an action of docker.sh. That script travels with the command, so a change to it needs no new image.
package docker

import (
	_ "embed"
	"encoding/json"
	"maps"
	"slices"

	"ramet/internal/guest"
)

//go:embed docker.sh
var script string

// Program is what the first argument of each command runs. The action follows in the arguments, and the script is in a variable.
const Program = `eval "$RAMET_DOCKER"`

// User runs Compose, so that a stack is the same as if the sandbox's usual account had started it.
const User = "user"

// configDir is in memory, so that no login becomes part of a layer.
const configDir = "/dev/shm/docker"

// ConfigFile is where Build finds what Config returns.
const ConfigFile = configDir + "/config.json"

// ErrorFile is where the host says why Docker did not come back after a boot on files. It is in memory, so a full disk can take it.
const ErrorFile = "/dev/shm/docker-error"

func asRoot(action string) guest.Command {
	return guest.Command{
		Argv: []string{"/bin/bash", "-c", Program, "ramet-docker", action},
		Env:  map[string]string{"RAMET_DOCKER": script},
		User: "root",
		Dir:  "/",
	}
}

func onStack(action string, stack guest.Stack) guest.Command {
	command := asRoot(action)
	command.User = User
	command.Dir = stack.Dir
	for _, file := range stack.Files {
		command.Argv = append(command.Argv, "--file="+file)
	}
	return command
}

// Start starts the daemon, and ends once that answers.
func Start() guest.Command { return asRoot("start") }

// Restrict closes the daemon to all but root, since whoever may use it can become root.
func Restrict() guest.Command { return asRoot("restrict") }

// Save writes the daemon's images among the sandbox's files, and stops the daemon.
func Save() guest.Command { return asRoot("save") }

// Load puts the images from Save into the daemon's storage, unless they are there. The daemon must not be running.
func Load() guest.Command { return asRoot("load") }

// Build pulls and builds a stack's images.
func Build(stack guest.Stack, arguments map[string]string) guest.Command {
	command := onStack("build", stack)
	command.Env["DOCKER_CONFIG"] = configDir
	for _, name := range slices.Sorted(maps.Keys(arguments)) {
		command.Argv = append(command.Argv, "--build-arg="+name+"="+arguments[name])
	}
	return command
}

// Up starts a stack without a registry. It ends once each container is healthy, runs without a health check, or has succeeded.
func Up(stack guest.Stack) guest.Command { return onStack("up", stack) }

// Report prints the states of a stack's containers, and the logs of those that are not well.
func Report(stack guest.Stack) guest.Command { return onStack("report", stack) }

// Login is an account at a registry.
type Login struct{ Username, Password, IdentityToken, RegistryToken string }

// Config returns a configuration for Docker's client that has some logins, which are by registry.
func Config(logins map[string]Login) []byte {
	type entry struct {
		Auth          []byte `json:"auth,omitempty"`
		IdentityToken string `json:"identitytoken,omitempty"`
		RegistryToken string `json:"registrytoken,omitempty"`
	}
	auths := make(map[string]entry)
	for registry, login := range logins {
		if registry == "docker.io" || registry == "index.docker.io" {
			registry = "https://index.docker.io/v1/"
		}
		stored := entry{IdentityToken: login.IdentityToken, RegistryToken: login.RegistryToken}
		if login.Username != "" { // Docker refuses a pair without a name.
			stored.Auth = []byte(login.Username + ":" + login.Password)
		}
		auths[registry] = stored
	}
	encoded, _ := json.Marshal(map[string]any{"auths": auths}) // Plain data always encodes.
	return encoded
}
