package chunkstore

import (
	"context"
	"crypto/cipher"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"ramet/internal/sys/errdefs"
)

// MasterKeys are the operator's keys, which encrypt the projects' keys.
type MasterKeys struct {
	// Keys has the current master key first, and then any that are being replaced.
	Keys []string
	// Save stores new master keys so that they survive a power cut. It is nil if the operator supplies the keys.
	Save func(keys []string) error
}

// NewMasterKey returns a random master key.
func NewMasterKey() string { return randomSecret() }

func randomSecret() string { return rand.Text() + rand.Text() }

func wrappingCipher(masterKey string) cipher.AEAD { return newCipher([]byte(masterKey), "keys") }

// KeyStore is the part of the database that keeps the projects' keys. A write that has returned survives a power cut.
type KeyStore interface {
	// PutArchiveKeys writes all of the keys or none.
	PutArchiveKeys(ctx context.Context, keys ...KeyRecord) error
	// ArchiveKeys leaves out the retired keys that nothing needs.
	ArchiveKeys(ctx context.Context) ([]KeyRecord, error)
}

// Keyring holds the projects' keys in memory, and makes and rotates them.
type Keyring struct {
	store KeyStore

	mu      sync.Mutex
	masters MasterKeys
	keys    map[string]*Key // by id
}

// OpenKeyring checks the master keys, and loads the projects' keys.
func OpenKeyring(ctx context.Context, store KeyStore, masters MasterKeys) (*Keyring, error) {
	isShort := func(key string) bool { return len(key) < 32 }
	if len(masters.Keys) == 0 || slices.ContainsFunc(masters.Keys, isShort) {
		return nil, errors.New("each key for the archive must have at least 32 characters")
	}
	r := &Keyring{store: store, masters: masters, keys: make(map[string]*Key)}
	if err := r.Load(ctx); err != nil {
		return nil, err
	}
	return r, nil
}

// Load reads the keys from the database, which is how a node finds those that other nodes have made.
// If any key is wrapped with an earlier master key, Load retires all keys and wraps them with the current one.
func (r *Keyring) Load(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	records, err := r.store.ArchiveKeys(ctx)
	if err != nil {
		return err
	}
	hasEarlierMaster := false
	for _, record := range records {
		for i, master := range r.masters.Keys {
			secret, err := unseal(wrappingCipher(master), record.Wrapped, record.associatedData())
			if err != nil {
				continue
			}
			r.keys[record.ID] = newKey(record, secret)
			hasEarlierMaster = hasEarlierMaster || i > 0
			break
		}
	}
	if hasEarlierMaster {
		return r.retireAllLocked(ctx)
	}
	return nil
}

func (r *Keyring) wrapLocked(key *Key) KeyRecord {
	record := key.KeyRecord
	record.Wrapped = seal(wrappingCipher(r.masters.Keys[0]), key.secret, key.associatedData())
	return record
}

func (r *Keyring) retireAllLocked(ctx context.Context) error {
	var records []KeyRecord
	for _, key := range r.keys {
		key.Retired = true
		records = append(records, r.wrapLocked(key))
	}
	return r.store.PutArchiveKeys(ctx, records...)
}

// Rotate retires every project's key. Unless the operator supplies the master keys, it replaces the master key too.
// The old master key stays on the disk until no record needs it, so a crash loses nothing.
func (r *Keyring) Rotate(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.masters.Save == nil {
		return r.retireAllLocked(ctx)
	}
	newAndOld := append([]string{NewMasterKey()}, r.masters.Keys...)
	if err := r.masters.Save(newAndOld); err != nil {
		return fmt.Errorf("store the archive's key: %w", err)
	}
	r.masters.Keys = newAndOld
	if err := r.retireAllLocked(ctx); err != nil {
		return err
	}
	r.masters.Keys = newAndOld[:1]
	return r.masters.Save(r.masters.Keys)
}

// Current returns the key for a project's new chunks, and first makes one if the project has none.
func (r *Keyring) Current(ctx context.Context, project string) (*Key, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, key := range r.keys {
		if key.Project == project && !key.Retired {
			return key, nil
		}
	}
	record := KeyRecord{ID: strings.ToLower(rand.Text()[:16]), Project: project}
	key := newKey(record, []byte(randomSecret()))
	if err := r.store.PutArchiveKeys(ctx, r.wrapLocked(key)); err != nil {
		return nil, err
	}
	r.keys[key.ID] = key
	return key, nil
}

// Find returns the key with an id, or an errdefs.Conflict error.
func (r *Keyring) Find(id string) (*Key, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := r.keys[id]
	if key == nil {
		return nil, errdefs.New(errdefs.Conflict, "the snapshot was archived under a key that this server does not have")
	}
	return key, nil
}

// IsRetired reports whether there is a key with an id, and a rotation has retired it.
func (r *Keyring) IsRetired(id string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := r.keys[id]
	return key != nil && key.Retired
}
