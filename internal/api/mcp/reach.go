package mcp

import (
	"context"
	"fmt"
	"sync"

	ramet "ramet/sdk/go"
)

// maxGenerations bounds the walk from a fork to its ancestors.
const maxGenerations = 64

// reach remembers the sandboxes that a model was found to be allowed. Its key may reach many more, which are the user's.
type reach struct {
	mu sync.Mutex
	// givenID is that of Options.Sandbox, once it is known. A name can pass to another sandbox.
	givenID string
	ids     map[string]bool
}

func (r *reach) add(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ids[id] = true
}

func (r *reach) has(id string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ids[id]
}

func (r *reach) given() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.givenID
}

func (r *reach) give(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.givenID = id
	r.ids[id] = true
}

// outOfReachError is the same for a sandbox that does not exist, so that a model learns nothing of the others.
type outOfReachError struct{ name string }

func (e outOfReachError) Error() string {
	return fmt.Sprintf("there is no sandbox %.70q that this client may use: it reaches only those that it has made, the one that it was given, and their forks. "+
		"Call list_sandboxes, or ask the user to give it this one with --sandbox, or with sandbox= in the URL", e.name)
}

// givenSandbox returns the sandbox that Options.Sandbox named when it was first needed.
func (w *workspace) givenSandbox(ctx context.Context) (*ramet.Sandbox, error) {
	if id := w.reach.given(); id != "" {
		return w.client.Sandbox(id), nil
	}
	found, err := w.client.Get(ctx, w.options.Sandbox)
	if ramet.Is(err, ramet.PermissionDenied) { // It has a sandbox's token, which opens no other.
		found = w.client.Sandbox(w.options.Sandbox)
	} else if err != nil {
		return nil, err
	}
	w.reach.give(found.ID)
	return found, nil
}

// sandboxNamed is the only way from a model's argument to a sandbox. What it returns goes by its id.
func (w *workspace) sandboxNamed(ctx context.Context, name string) (*ramet.Sandbox, error) {
	if w.options.Sandbox != "" {
		given, err := w.givenSandbox(ctx)
		if err != nil || name == w.options.Sandbox {
			return given, err
		}
	}
	if w.reach.has(name) {
		return w.client.Sandbox(name), nil
	}
	found, err := w.describe(ctx, name)
	if err != nil {
		return nil, err
	}
	allowed, err := w.isOwnOrItsFork(ctx, found)
	if err != nil {
		return nil, err
	}
	if !allowed {
		return nil, outOfReachError{name}
	}
	w.reach.add(found.ID)
	return found, nil
}

// isOwnOrItsFork takes nil for a sandbox that does not exist.
func (w *workspace) isOwnOrItsFork(ctx context.Context, sandbox *ramet.Sandbox) (bool, error) {
	group, _ := w.current()
	for range maxGenerations {
		if sandbox == nil {
			break
		}
		if w.reach.has(sandbox.ID) || w.reach.has(sandbox.ParentID) || (group != "" && sandbox.Group == group) {
			return true, nil
		}
		parent, err := w.describe(ctx, sandbox.ParentID)
		if err != nil {
			return false, err
		}
		sandbox = parent
	}
	return false, nil
}

// describe returns nil if there is no sandbox of that name.
func (w *workspace) describe(ctx context.Context, name string) (*ramet.Sandbox, error) {
	if name == "" {
		return nil, nil
	}
	found, err := w.client.Get(ctx, name)
	if ramet.Is(err, ramet.NotFound) {
		return nil, nil
	}
	return found, err
}
