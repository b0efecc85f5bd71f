package database

import (
	"context"

	"ramet/internal/project/secrets"
)

// SecretStore stores the projects' secrets, whose values come encrypted.
type SecretStore struct{ *core }

// secretColumns leaves out the version, which a new row gets by default.
func secretColumns(r *secrets.Record) columns {
	return columns{
		"project":    &r.Project,
		"name":       &r.Name,
		"binding":    asJSON(&r.Binding),
		"sealed":     &r.Sealed,
		"labels":     asJSONOrEmpty(&r.Labels),
		"created_at": micros{&r.CreatedAt},
		"updated_at": micros{&r.UpdatedAt},
	}
}

func secretColumnsWithVersion(r *secrets.Record) columns {
	return secretColumns(r).with(columns{"version": &r.Version})
}

var (
	insertSecret  = insertInto("secrets", secretColumns)
	selectSecrets = `SELECT ` + columnList(secretColumnsWithVersion) + ` FROM secrets`
)

// secretIsUnchanged makes an update a compare-and-swap on the encrypted value.
const secretIsUnchanged = `project = @project AND name = @name AND sealed = @was`

// PutSecret implements secrets.Store.
func (s *SecretStore) PutSecret(ctx context.Context, r secrets.Record) error {
	defer s.dialect.cachedTableChanged(ctx)
	query := insertSecret + ` ON CONFLICT (project, name) DO UPDATE SET
		binding = excluded.binding, sealed = excluded.sealed, updated_at = excluded.updated_at, labels = excluded.labels, version = secrets.version + 1`
	return s.durable.exec(ctx, query, secretColumns(&r))
}

// InsertSecret implements secrets.Store.
func (s *SecretStore) InsertSecret(ctx context.Context, r secrets.Record) (bool, error) {
	defer s.dialect.cachedTableChanged(ctx)
	return s.durable.change(ctx, insertSecret+` ON CONFLICT DO NOTHING`, secretColumns(&r))
}

// UpdateSecret implements secrets.Store.
func (s *SecretStore) UpdateSecret(ctx context.Context, r secrets.Record, was []byte) (bool, error) {
	defer s.dialect.cachedTableChanged(ctx)
	const query = `UPDATE secrets SET sealed = @sealed, updated_at = @updated_at, labels = @labels, version = @version WHERE ` + secretIsUnchanged
	return s.durable.change(ctx, query, secretColumnsWithVersion(&r).with(params{"was": was}))
}

// BindSecret implements secrets.Store.
func (s *SecretStore) BindSecret(ctx context.Context, r secrets.Record, was []byte) error {
	defer s.dialect.cachedTableChanged(ctx)
	const query = `UPDATE secrets SET binding = @binding, sealed = @sealed WHERE ` + secretIsUnchanged
	return s.durable.exec(ctx, query, secretColumns(&r).with(params{"was": was}))
}

// DeleteSecret implements secrets.Store.
func (s *SecretStore) DeleteSecret(ctx context.Context, project, name string) (bool, error) {
	defer s.dialect.cachedTableChanged(ctx)
	return s.durable.change(ctx, `DELETE FROM secrets WHERE project = @project AND name = @name`, params{"project": project, "name": name})
}

// Secrets implements secrets.Store.
func (s *SecretStore) Secrets(ctx context.Context, project, name string) ([]secrets.Record, error) {
	query := selectSecrets + ` WHERE project = @project AND @name IN ('', name) ORDER BY name`
	return selectAll(ctx, s.readers, secretColumnsWithVersion, query, params{"project": project, "name": name})
}
