package lifecycle

import (
	"context"

	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// EarlierCreate returns the sandbox that a request's idempotency key has made, if any.
func (m *Manager) EarlierCreate(ctx context.Context, project string, request sandbox.CreateRequest) (_ sandbox.Record, found bool, err error) {
	if request.IdempotencyKey == "" {
		return sandbox.Record{}, false, nil
	}
	earlier, found, err := m.FindByKey(ctx, project, request.IdempotencyKey)
	if !found {
		return sandbox.Record{}, false, err
	}
	if earlier.Fingerprint != sandbox.Fingerprint(request) {
		return sandbox.Record{}, false, sandbox.ErrKeyReused
	}
	found, err = m.claimAttempt(ctx, earlier)
	return earlier, found, err
}

// FindByKey returns the sandbox that is recorded with an idempotency key, if any.
func (m *Manager) FindByKey(ctx context.Context, project, key string) (_ sandbox.Record, found bool, err error) {
	record, err := m.Records.SandboxByKey(ctx, project, key)
	if errdefs.Is(err, errdefs.NotFound) {
		return sandbox.Record{}, false, nil
	}
	return record, err == nil, err
}

// claimAttempt reports whether a repeated create may have the first one's sandbox, which then can no longer be withdrawn.
func (m *Manager) claimAttempt(ctx context.Context, earlier sandbox.Record) (bool, error) {
	if earlier.Attempt == "" {
		return true, nil
	}
	ended, err := m.Records.ClaimAttempt(ctx, earlier.ID, earlier.Attempt)
	if ended || err != nil {
		return ended, err
	}
	// Another request has either claimed or withdrawn it just now.
	current, found, err := m.FindByKey(ctx, earlier.Project, earlier.IdempotencyKey)
	return found && current.ID == earlier.ID, err
}

// Withdraw deletes the sandbox that an attempt has made, unless another request has been given that sandbox since.
func (m *Manager) Withdraw(ctx context.Context, project, idempotencyKey, attempt string) (withdrawn bool, err error) {
	record, found, err := m.FindByKey(ctx, project, idempotencyKey)
	if !found {
		return false, err
	}
	withdrawn, err = m.Records.WithdrawAttempt(ctx, record.ID, attempt)
	if withdrawn {
		m.DeleteAll(record)
	}
	return withdrawn, err
}
