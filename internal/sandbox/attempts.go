package sandbox

import (
	"context"
	"time"

	"ramet/internal/sys/errdefs"
)

// Attempt is a create whose caller has other regions to try.
type Attempt struct {
	// ID lets the caller withdraw it, if the create also has an idempotency key.
	ID string
	// QueueTimeout, if set, shortens the wait for room.
	QueueTimeout time.Duration
}

type attemptKey struct{}

// WithAttempt marks the create that is made under a context.
func WithAttempt(ctx context.Context, attempt Attempt) context.Context {
	return context.WithValue(ctx, attemptKey{}, attempt)
}

func attemptOf(ctx context.Context) Attempt {
	attempt, _ := ctx.Value(attemptKey{}).(Attempt)
	return attempt
}

func (l Limits) queueTimeout(ctx context.Context) time.Duration {
	if asked := attemptOf(ctx).QueueTimeout; asked > 0 {
		return min(asked, l.QueueTimeout)
	}
	return l.QueueTimeout
}

// Withdraw deletes the sandbox that an attempt has made, unless another request has been given that since.
func (m *Manager) Withdraw(ctx context.Context, project, idempotencyKey, attempt string) (withdrawn bool, err error) {
	record, err := m.config.Store.SandboxByKey(ctx, project, idempotencyKey)
	if errdefs.Is(err, errdefs.NotFound) {
		return false, nil
	} else if err != nil {
		return false, err
	} else if withdrawn, err = m.config.Store.EndAttempt(ctx, record.ID, attempt, true); withdrawn {
		m.deleteAll([]Record{record})
	}
	return withdrawn, err
}

// takeOver reports whether a repeated create may have the first one's sandbox, which then can no longer be withdrawn.
func (m *Manager) takeOver(ctx context.Context, earlier Record) (bool, error) {
	if earlier.Attempt == "" {
		return true, nil
	} else if ended, err := m.config.Store.EndAttempt(ctx, earlier.ID, earlier.Attempt, false); ended || err != nil {
		return ended, err
	}
	now, err := m.config.Store.SandboxByKey(ctx, earlier.Project, earlier.IdempotencyKey)
	if errdefs.Is(err, errdefs.NotFound) {
		return false, nil
	}
	return now.ID == earlier.ID, err
}
