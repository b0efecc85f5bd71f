// Package provider gives the benchmark one way to use any service of sandboxes.
package provider

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// Size is zero for the provider's default.
type Size struct {
	CPUs      int `json:"cpus,omitempty"`
	MemoryMiB int `json:"memory_mib,omitempty"`
}

// Provider is safe for concurrent use. What it does not have returns errors.ErrUnsupported.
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

// Parse takes one of Kinds. own opens the Ramet server.
func Parse(text string, own Opener) (name string, _ Opener, _ error) {
	if name, command, found := strings.Cut(text, "="); found && name != "" && command != "" {
		return name, func(ctx context.Context) (Provider, error) { return startAdapter(ctx, "sh", "-c", command) }, nil
	} else if name, found := strings.CutPrefix(text, "computesdk:"); found && name != "" {
		return text, func(ctx context.Context) (Provider, error) {
			return startAdapter(ctx, "node", "--eval", computeSDKAdapter, name)
		}, nil
	} else if open := map[string]Opener{"ramet": own, "e2b": openE2B, "podflare": openPodflare}[text]; open != nil {
		return text, open, nil
	}
	return "", nil, fmt.Errorf("%.100q is not %s", text, Kinds)
}

func unsupported(what string) error { return fmt.Errorf("%w: %s", errors.ErrUnsupported, what) }

func exited(code int, stderr string) error {
	if code == 0 {
		return nil
	}
	return fmt.Errorf("the command ended with %d: %s", code, stderr[max(0, len(stderr)-300):])
}
