package secrets

import (
	"context"
	"time"

	"ramet/internal/sys/errdefs"
)

// Create is Put for a name that is free. Of several at once, one succeeds.
func (v *Vault) Create(ctx context.Context, s Secret, value string) (Secret, error) {
	record, err := v.newRecord(ctx, s, value)
	if err != nil {
		return Secret{}, err
	}
	inserted, err := v.store.InsertSecret(context.WithoutCancel(ctx), record)
	if err != nil {
		return Secret{}, err
	}
	if !inserted {
		return Secret{}, errdefs.New(errdefs.Conflict, "the project has a secret %s already", s.Name)
	}
	record.Version = 1
	return record.Secret, nil
}

// Update replaces a secret's value, and its labels unless these are nil.
// It undoes no other change that is made meanwhile, and brings no deleted secret back.
func (v *Vault) Update(ctx context.Context, project, name, value string, labels map[string]string) (Secret, error) {
	for {
		old, err := v.record(ctx, project, name)
		if err != nil {
			return Secret{}, err
		}
		s := old.Secret
		if labels != nil {
			s.Labels = labels
		}
		if err := s.normalize(value); err != nil {
			return Secret{}, err
		}
		s.Version++
		s.UpdatedAt = time.Now().UTC().Truncate(time.Microsecond)
		updated, err := v.store.UpdateSecret(context.WithoutCancel(ctx), Record{s, v.Seal([]byte(value), s.sealedWith())}, old.Sealed)
		if updated || err != nil {
			return s, err
		}
	}
}
