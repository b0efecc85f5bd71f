package pool

import (
	"context"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// fillWait is how long a start waits for its pool. On a busy host the pool fills when it can.
const fillWait = 3 * time.Second

// Prepare snapshots the base template, fills its pool, and opens for creates. It must have returned before Close is called.
func (p *Provider) Prepare(ctx context.Context) error {
	spec, err := p.Specs.BuiltIn(ctx, sandbox.BaseTemplate)
	if err != nil {
		return err
	}
	resources := p.Limits.DefaultResources()
	if err := p.Runtime.Offer(ctx, resources.Isolation); err != nil {
		return err
	}

	p.SetProgress("taking the base template's snapshot")
	base, err := p.templates.acquire(ctx, keyOf("", spec, resources))
	if err != nil {
		return err
	}
	defer p.templates.release(base)

	p.SetProgress("filling the pool")
	ready := p.keepPool(base, p.Size)
	p.keepPrestarted(resources)
	select {
	case <-ready.settled:
	case <-time.After(fillWait):
	case <-ctx.Done():
	}
	close(p.prepared)
	return nil
}

// SetProgress says what the server is doing while it cannot yet create.
func (p *Provider) SetProgress(text string) {
	p.progress.Store(text)
}

func (p *Provider) isPrepared() bool {
	select {
	case <-p.prepared:
		return true
	default:
		return false
	}
}

// Ready returns nil if a create would work, and otherwise an error that says what is going on.
func (p *Provider) Ready() error {
	if !p.isPrepared() {
		return errdefs.New(errdefs.Unavailable, "%s", p.progress.Load())
	}
	if p.Tasks.IsHostStopping() || p.Tasks.IsStopped() {
		return sandbox.ErrStopping
	}
	return nil
}

// AwaitReady is Ready, after some wait for Prepare.
func (p *Provider) AwaitReady(ctx context.Context, timeout time.Duration) error {
	if p.isPrepared() {
		return p.Ready()
	}
	select {
	case <-p.prepared:
	case <-time.After(timeout):
	case <-ctx.Done():
	}
	return p.Ready()
}
