// Package secrets owns the server's master key, and the credentials that the gateway adds to a sandbox's requests.
// Their values are stored encrypted, and only Vault.Reveal returns one.
package secrets

import (
	"context"
	"encoding/json"
	"time"

	"ramet/internal/sys/errdefs"
)

// Secret describes a secret, without its value.
type Secret struct {
	Project, Name string
	Binding
	// An unbound secret has no Binding yet. E2B's API makes such secrets, and the first use of one binds it.
	Unbound bool
	Labels  map[string]string
	// Version counts the values that the secret has had.
	Version              int
	CreatedAt, UpdatedAt time.Time
}

// Record is a secret as it is stored, with its encrypted value.
type Record struct {
	Secret
	Sealed []byte
}

// Store keeps records. A write that has returned survives a power cut.
type Store interface {
	// PutSecret keeps the CreatedAt of a record that it replaces, and adds one to its Version.
	PutSecret(ctx context.Context, record Record) error
	// InsertSecret leaves a record of the same name as it is.
	InsertSecret(ctx context.Context, record Record) (inserted bool, err error)
	// UpdateSecret replaces a record's value, labels and version, but only if its Sealed is still as it was.
	UpdateSecret(ctx context.Context, record Record, was []byte) (updated bool, err error)
	// BindSecret replaces a record's Binding and Sealed, but only if its Sealed is still as it was.
	BindSecret(ctx context.Context, record Record, was []byte) error
	DeleteSecret(ctx context.Context, project, name string) (found bool, err error)
	// Secrets returns a project's records in the order of their names, or only the one that is named.
	Secrets(ctx context.Context, project, name string) ([]Record, error)
}

// MaxSecrets bounds the secrets of one project.
const MaxSecrets = 1000

func errNotFound(name string) error {
	return errdefs.New(errdefs.NotFound, "there is no secret %.70q", name)
}

func (v *Vault) record(ctx context.Context, project, name string) (Record, error) {
	found, err := v.store.Secrets(ctx, project, name)
	if err != nil {
		return Record{}, err
	}
	if name == "" || len(found) == 0 { // For an empty name, the store returns all records.
		return Record{}, errNotFound(name)
	}
	record := found[0]
	record.Unbound = len(record.Hosts) == 0
	return record, nil
}

// Get describes a secret.
func (v *Vault) Get(ctx context.Context, project, name string) (Secret, error) {
	record, err := v.record(ctx, project, name)
	return record.Secret, err
}

// List describes a project's secrets.
func (v *Vault) List(ctx context.Context, project string) ([]Secret, error) {
	records, err := v.store.Secrets(ctx, project, "")
	if err != nil {
		return nil, err
	}
	var all []Secret
	for _, record := range records {
		all = append(all, record.Secret)
	}
	return all, nil
}

// Reveal returns a secret with its value. Only the gateway may be given that value.
func (v *Vault) Reveal(ctx context.Context, project, name string) (Secret, string, error) {
	record, err := v.record(ctx, project, name)
	if err != nil {
		return Secret{}, "", err
	}
	value, err := v.valueOf(record)
	if err != nil {
		return Secret{}, "", err
	}
	return record.Secret, value, nil
}

// sealContext ties a value to its project, name and hosts, so that an edited record does not open.
func (s Secret) sealContext() []byte {
	encoded, _ := json.Marshal([]any{s.Project, s.Name, s.Hosts}) // Strings always encode.
	return encoded
}

func (v *Vault) recordOf(s Secret, value string) Record {
	return Record{Secret: s, Sealed: v.Seal([]byte(value), s.sealContext())}
}

func (v *Vault) valueOf(record Record) (string, error) {
	value, opened := v.Unseal(record.Sealed, record.sealContext())
	if !opened {
		return "", errdefs.New(errdefs.Conflict, "the secret %s does not open with this server's key; restore that, or set the secret again", record.Name)
	}
	return string(value), nil
}
