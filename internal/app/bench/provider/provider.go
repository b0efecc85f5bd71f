// Package provider owns the benchmark's clients for sandbox services: Ramet, E2B, Podflare, and any other through an adapter program.
package provider

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
)

// Size is zero for the provider's default.
type Size struct {
	CPUs      int `json:"cpus,omitempty"`
	MemoryMiB int `json:"memory_mib,omitempty"`
}

// Provider is safe for concurrent use. A method for something that the service lacks returns errors.ErrUnsupported.
type Provider interface {
	// Version says what is being measured.
	Version() string
	Create(ctx context.Context, size Size) (id string, err error)
	// Exec runs a shell line, and fails unless that exits with 0.
	Exec(ctx context.Context, id, line string) (stdout string, err error)
	Fork(ctx context.Context, id string, count int) ([]string, error)
	Pause(ctx context.Context, id string) error
	Resume(ctx context.Context, id string) error
	Delete(ctx context.Context, id string) error
	Close()
}

// Opener returns a provider that has no connection yet.
type Opener func(context.Context) (Provider, error)

// Kinds is for help texts.
const Kinds = "ramet, e2b, podflare, computesdk:NAME or NAME=COMMAND"

// Parse returns the name and the opener for one of Kinds. own opens the Ramet server.
func Parse(text string, own Opener) (string, Opener, error) {
	if name, command, found := strings.Cut(text, "="); found && name != "" && command != "" {
		return name, adapterOpener("sh", "-c", command), nil
	}
	if name, found := strings.CutPrefix(text, "computesdk:"); found && name != "" {
		return text, adapterOpener("node", "--eval", computeSDKAdapter, name), nil
	}
	switch text {
	case "ramet":
		return text, own, nil
	case "e2b":
		return text, openE2B, nil
	case "podflare":
		return text, openPodflare, nil
	}
	return "", nil, fmt.Errorf("%.100q is not %s", text, Kinds)
}

// lifetime outlasts the longest method, and ends what a killed benchmark leaves behind.
const lifetime = 15 * time.Minute

var errNoEnd = errors.New("the command's stream has no end")

func unsupported(what string) error { return fmt.Errorf("%w: %s", errors.ErrUnsupported, what) }

func exited(code int, stderr string) error {
	if code == 0 {
		return nil
	}
	return fmt.Errorf("the command ended with %d: %s", code, stderr[max(0, len(stderr)-300):])
}
