// Package secrets keeps the credentials that the gateway adds to a sandbox's
// requests. Values are stored encrypted, and only Reveal returns one.
package secrets

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"time"

	"ramet/internal/sys/errdefs"
)

// Secret describes one, without its value.
type Secret struct {
	Project, Name string
	Binding
	// Unbound has no Binding. E2B's API makes such a one, and its first use binds it.
	Unbound bool
	Labels  map[string]string
	// Version counts the values that it has had.
	Version              int
	CreatedAt, UpdatedAt time.Time
}

// Record is what is stored.
type Record struct {
	Secret
	Sealed []byte
}

// Store keeps records. A write that has returned survives a power cut.
type Store interface {
	// PutSecret keeps the CreatedAt of one that it replaces, and counts its Version.
	PutSecret(ctx context.Context, record Record) error
	// InsertSecret leaves one of the same name as it is.
	InsertSecret(ctx context.Context, record Record) (inserted bool, err error)
	// UpdateSecret replaces a record's value, labels and version, unless its Sealed is no longer as it was.
	UpdateSecret(ctx context.Context, record Record, was []byte) (updated bool, err error)
	// BindSecret replaces a record's Binding and Sealed, unless that is no longer as it was.
	BindSecret(ctx context.Context, record Record, was []byte) error
	DeleteSecret(ctx context.Context, project, name string) (found bool, err error)
	// Secrets returns a project's by name, or only the one that is named.
	Secrets(ctx context.Context, project, name string) ([]Record, error)
}

// MaxSecrets bounds a project's.
const MaxSecrets = 1000

// MinKeyBytes is the shortest master key.
const MinKeyBytes = 32

// sealVersion begins every sealed value. A nonce and the text under AES-256-GCM follow it.
const sealVersion = 1

// Vault is all of a server's secrets.
type Vault struct {
	store  Store
	master []byte
	cipher cipher.AEAD
}

// Open takes the master key, from which every other is derived.
func Open(store Store, master []byte) (*Vault, error) {
	if len(master) < MinKeyBytes {
		return nil, errors.New("the key for secrets must have at least 32 characters")
	}
	v := &Vault{store: store, master: master}
	block, err := aes.NewCipher(v.Derive("secrets"))
	if err == nil {
		v.cipher, err = cipher.NewGCMWithRandomNonce(block)
	}
	return v, err
}

// Derive returns a key for one purpose.
func (v *Vault) Derive(purpose string) []byte {
	key, _ := hkdf.Key(sha256.New, v.master, nil, "ramet "+purpose, 32) // It fails only for a great length.
	return key
}

// Seal encrypts a value that only opens for the same place.
func (v *Vault) Seal(value, place []byte) []byte {
	return v.cipher.Seal([]byte{sealVersion}, nil, value, place)
}

// Unseal undoes Seal.
func (v *Vault) Unseal(sealed, place []byte) (value []byte, opened bool) {
	if len(sealed) == 0 || sealed[0] != sealVersion {
		return nil, false
	}
	value, err := v.cipher.Open(nil, nil, sealed[1:], place)
	return value, err == nil
}

// sealedWith ties a value to its place and its hosts, so that an edited record does not open.
func (s Secret) sealedWith() []byte {
	encoded, _ := json.Marshal([]any{s.Project, s.Name, s.Hosts}) // Strings always encode.
	return encoded
}

// Put stores a secret, in place of any of its name.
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

// newRecord checks a secret, and that its project has room for it.
func (v *Vault) newRecord(ctx context.Context, s Secret, value string) (Record, error) {
	if err := s.normalize(value); err != nil {
		return Record{}, err
	}
	if _, err := v.Get(ctx, s.Project, s.Name); err != nil {
		all, err := v.List(ctx, s.Project)
		if err != nil {
			return Record{}, err
		} else if len(all) >= MaxSecrets {
			return Record{}, errdefs.New(errdefs.LimitReached, "a project has at most %d secrets", MaxSecrets)
		}
	}
	s.CreatedAt = time.Now().UTC().Truncate(time.Microsecond)
	s.UpdatedAt = s.CreatedAt
	return Record{s, v.Seal([]byte(value), s.sealedWith())}, nil
}

// Bind gives an unbound secret its hosts and header. One that has some by then keeps them.
func (v *Vault) Bind(ctx context.Context, project, name string, binding Binding) error {
	record, err := v.record(ctx, project, name)
	if err != nil || !record.Unbound {
		return err
	}
	value, err := v.open(record)
	if err != nil {
		return err
	}
	bound := record.Secret
	bound.Unbound = false
	bound.Binding = binding
	if err := bound.normalize(value); err != nil {
		return err
	}
	return v.store.BindSecret(context.WithoutCancel(ctx), Record{bound, v.Seal([]byte(value), bound.sealedWith())}, record.Sealed)
}

func notFound(name string) error {
	return errdefs.New(errdefs.NotFound, "there is no secret %.70q", name)
}

func (v *Vault) record(ctx context.Context, project, name string) (Record, error) {
	found, err := v.store.Secrets(ctx, project, name)
	if err != nil {
		return Record{}, err
	} else if name == "" || len(found) == 0 {
		return Record{}, notFound(name)
	}
	found[0].Unbound = len(found[0].Hosts) == 0
	return found[0], nil
}

// Get describes a secret.
func (v *Vault) Get(ctx context.Context, project, name string) (Secret, error) {
	record, err := v.record(ctx, project, name)
	return record.Secret, err
}

// Reveal is for the gateway alone.
func (v *Vault) Reveal(ctx context.Context, project, name string) (Secret, string, error) {
	record, err := v.record(ctx, project, name)
	if err != nil {
		return Secret{}, "", err
	}
	value, err := v.open(record)
	if err != nil {
		return Secret{}, "", err
	}
	return record.Secret, value, nil
}

func (v *Vault) open(record Record) (string, error) {
	value, opened := v.Unseal(record.Sealed, record.sealedWith())
	if !opened {
		return "", errdefs.New(errdefs.Conflict, "the secret %s does not open with this server's key; restore that, or set the secret again", record.Name)
	}
	return string(value), nil
}

// List describes a project's secrets.
func (v *Vault) List(ctx context.Context, project string) (all []Secret, err error) {
	records, err := v.store.Secrets(ctx, project, "")
	for _, record := range records {
		all = append(all, record.Secret)
	}
	return all, err
}

// Delete removes a secret.
func (v *Vault) Delete(ctx context.Context, project, name string) error {
	found, err := v.store.DeleteSecret(context.WithoutCancel(ctx), project, name)
	if err == nil && !found {
		return notFound(name)
	}
	return err
}
