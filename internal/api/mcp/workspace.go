package mcp

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"ramet/internal/project/fairshare"
	"ramet/internal/sys/flight"
	ramet "ramet/sdk/go"
)

const cleanUpLimit = 10 * time.Second

// workspace is one client's sandboxes. Those that it makes are in a group whose lease it
// renews, so they last as long as it does, and end even if its process is killed.
type workspace struct {
	client  *ramet.Client
	options Options
	buffers fairshare.Account
	// life ends the calls in progress, and the renewals.
	life     context.Context
	stop     context.CancelFunc
	renewals sync.WaitGroup
	calls    *semaphore.Weighted
	reach    reach

	// These keep two calls from making two groups, or two default sandboxes, and from editing at once.
	makingGroup   *semaphore.Weighted
	makingDefault *semaphore.Weighted
	editing       *semaphore.Weighted
	// interpreters has a lock for each language of each sandbox.
	interpreters flight.Locks

	mu        sync.Mutex
	group     string
	defaultID string
}

func newWorkspace(ctx context.Context, client *ramet.Client, options Options, buffers fairshare.Account) *workspace {
	w := &workspace{
		client:        client,
		options:       options,
		buffers:       buffers,
		calls:         semaphore.NewWeighted(maxCalls),
		reach:         reach{ids: make(map[string]bool)},
		makingGroup:   semaphore.NewWeighted(1),
		makingDefault: semaphore.NewWeighted(1),
		editing:       semaphore.NewWeighted(1),
	}
	w.life, w.stop = context.WithCancel(ctx)
	return w
}

// current returns the group, and the default sandbox unless that was given. Each is empty until it is needed.
func (w *workspace) current() (group, defaultID string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.group, w.defaultID
}

// liveGroup makes a group if there is none yet, or the last one's lease has run out.
func (w *workspace) liveGroup(ctx context.Context) (string, error) {
	if err := w.makingGroup.Acquire(ctx, 1); err != nil {
		return "", err
	}
	defer w.makingGroup.Release(1)
	if id, _ := w.current(); id != "" {
		if _, err := w.client.RenewGroup(ctx, id); !ramet.Is(err, ramet.NotFound) {
			return id, err
		}
	}
	group, err := w.client.CreateGroup(ctx, w.options.TTL)
	if err != nil {
		return "", err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.group = group.ID
	w.renewals.Go(func() { w.hold(group.ID) })
	return group.ID, nil
}

// hold renews a group's lease until the workspace ends. It outlasts a refusal that may pass, such as a proxy's while the server restarts.
func (w *workspace) hold(group string) {
	for {
		err := w.client.HoldGroup(w.life, group)
		if ramet.Is(err, ramet.NotFound) || ramet.Is(err, ramet.Unauthenticated) {
			return
		}
		select {
		case <-time.After(time.Second):
		case <-w.life.Done():
			return
		}
	}
}

func (w *workspace) defaultSandbox(ctx context.Context, a *answer) (*ramet.Sandbox, error) {
	if w.options.Sandbox != "" {
		return w.givenSandbox(ctx)
	}
	if err := w.makingDefault.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer w.makingDefault.Release(1)
	if _, id := w.current(); id != "" {
		return w.client.Sandbox(id), nil
	}
	group, err := w.liveGroup(ctx)
	if err != nil {
		return nil, err
	}
	options := w.options.Create
	options.Group = group
	options.TTL = ramet.NoTTL
	options.History = &ramet.History{}
	sandbox, err := w.client.Create(ctx, options)
	if err != nil {
		return nil, fmt.Errorf("the default sandbox could not be made: %w", err)
	}
	w.reach.add(sandbox.ID)
	a.note("Made a new sandbox, %s, as the default one.", sandbox.ID)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.defaultID = sandbox.ID
	return sandbox, nil
}

// inDefault fails once if the default sandbox is gone, so that the model learns of it before it gets an empty one.
func (w *workspace) inDefault(ctx context.Context, a *answer, use func(*ramet.Sandbox) error) error {
	sandbox, err := w.defaultSandbox(ctx, a)
	if err != nil {
		return err
	}
	err = use(sandbox)
	if w.options.Sandbox != "" || (!ramet.Is(err, ramet.NotFound) && !ramet.Is(err, ramet.SandboxEnded)) {
		return err
	}
	cause, isGone := w.whyGone(ctx, sandbox.ID)
	if !isGone {
		return err // Something else was not found, such as a file.
	}
	w.forget(sandbox.ID)
	return fmt.Errorf("the default sandbox, %s, is gone with its files and variables: %s. The next call makes a new, empty one", sandbox.ID, cause)
}

func (w *workspace) whyGone(ctx context.Context, id string) (cause string, isGone bool) {
	found, err := w.client.Get(ctx, id)
	if ramet.Is(err, ramet.NotFound) {
		return fmt.Sprintf("it was deleted, or this client was out of reach for %v", w.options.TTL), true
	}
	if err != nil || found.State != ramet.Ended {
		return "", false
	}
	return found.EndDetail, true
}

// forget has the next call make a new default sandbox, if this was the one.
func (w *workspace) forget(id string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.defaultID == id {
		w.defaultID = ""
	}
}

// close deletes what was made. If ctx has ended, or the server is away, that is left to the lease. No call may be in progress.
func (w *workspace) close(ctx context.Context) error {
	w.stop()
	w.renewals.Wait()
	group, _ := w.current()
	if group == "" || ctx.Err() != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, cleanUpLimit)
	defer cancel()
	if err := w.client.DeleteGroup(ctx, group); err != nil && !ramet.Is(err, ramet.NotFound) {
		return fmt.Errorf("the sandboxes of group %s are left until its lease runs out: %w", group, err)
	}
	return nil
}
