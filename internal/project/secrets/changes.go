package secrets

import (
	"context"
	"time"

	"ramet/internal/sys/errdefs"
)

// now has the precision that the store keeps.
func now() time.Time { return time.Now().UTC().Truncate(time.Microsecond) }

// Put stores a secret, in place of any that has its name.
func (v *Vault) Put(ctx context.Context, s Secret, value string) (Secret, error) {
	record, err := v.newRecord(ctx, s, value)
	if err != nil {
		return Secret{}, err
	}
	ctx = context.WithoutCancel(ctx)
	if err := v.store.PutSecret(ctx, record); err != nil {
		return Secret{}, err
	}
	return v.Get(ctx, record.Project, record.Name)
}

// Create is Put for a name that is free. Of several calls at once, one succeeds.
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

func (v *Vault) newRecord(ctx context.Context, s Secret, value string) (Record, error) {
	if err := s.normalize(value); err != nil {
		return Record{}, err
	}
	if err := v.checkRoom(ctx, s.Project, s.Name); err != nil {
		return Record{}, err
	}
	s.CreatedAt = now()
	s.UpdatedAt = s.CreatedAt
	return v.recordOf(s, value), nil
}

func (v *Vault) checkRoom(ctx context.Context, project, name string) error {
	if _, err := v.Get(ctx, project, name); err == nil {
		return nil // A secret that is replaced takes no more room.
	}
	all, err := v.List(ctx, project)
	if err != nil {
		return err
	}
	if len(all) >= MaxSecrets {
		return errdefs.New(errdefs.LimitReached, "a project has at most %d secrets", MaxSecrets)
	}
	return nil
}

// Update replaces a secret's value, and its labels unless they are nil.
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
		s.UpdatedAt = now()
		updated, err := v.store.UpdateSecret(context.WithoutCancel(ctx), v.recordOf(s, value), old.Sealed)
		if err != nil {
			return Secret{}, err
		}
		if updated {
			return s, nil
		}
	}
}

// Bind gives an unbound secret its hosts and header. A secret that has some by then keeps them.
func (v *Vault) Bind(ctx context.Context, project, name string, binding Binding) error {
	record, err := v.record(ctx, project, name)
	if err != nil {
		return err
	}
	if !record.Unbound {
		return nil
	}
	value, err := v.valueOf(record)
	if err != nil {
		return err
	}
	bound := record.Secret
	bound.Unbound = false
	bound.Binding = binding
	if err := bound.normalize(value); err != nil {
		return err
	}
	return v.store.BindSecret(context.WithoutCancel(ctx), v.recordOf(bound, value), record.Sealed)
}

// Delete removes a secret.
func (v *Vault) Delete(ctx context.Context, project, name string) error {
	found, err := v.store.DeleteSecret(context.WithoutCancel(ctx), project, name)
	if err != nil {
		return err
	}
	if !found {
		return errNotFound(name)
	}
	return nil
}
