package chunkstore

import (
	"bytes"
	"cmp"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"ramet/internal/sys/errdefs"
)

// Masters are the operator's keys, which encrypt the projects' own.
type Masters struct {
	// Keys has the one to use first, and then any that are being replaced.
	Keys []string
	// Save stores new ones so that they survive a power cut. It is nil if the operator gives them.
	Save func(keys []string) error
}

// NewMaster returns a random one.
func NewMaster() string { return rand.Text() + rand.Text() }

// KeyRecord is a project's key as it is stored. A retired one only opens what it has sealed.
type KeyRecord struct {
	ID, Project string
	Wrapped     []byte
	Retired     bool
}

// sealVersion begins a wrapped key and an object. A nonce and the text under AES-256-GCM follow it.
const sealVersion = 1

func derive(secret []byte, purpose string) []byte {
	key, _ := hkdf.Key(sha256.New, secret, nil, "ramet archive "+purpose, 32) // It fails only for a great length.
	return key
}

func cipherOf(secret []byte, purpose string) cipher.AEAD {
	block, _ := aes.NewCipher(derive(secret, purpose)) // The key has the right length.
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}

func seal(with cipher.AEAD, text []byte, place string) []byte {
	return with.Seal([]byte{sealVersion}, nil, text, []byte(place))
}

func unseal(with cipher.AEAD, sealed []byte, place string) ([]byte, error) {
	sealed, known := bytes.CutPrefix(sealed, []byte{sealVersion})
	if !known {
		return nil, errors.New("it has an unknown format")
	}
	return with.Open(nil, nil, sealed, []byte(place))
}

// Key is a project's.
type Key struct {
	KeyRecord
	secret, naming []byte
	cipher         cipher.AEAD
}

func newKey(record KeyRecord, secret []byte) *Key {
	return &Key{record, secret, derive(secret, "names"), cipherOf(secret, "chunks")}
}

func (k KeyRecord) place() string { return k.ID + " " + k.Project }

// IDOf tells nothing of the data to whoever lacks the key.
func (k *Key) IDOf(data []byte) ID {
	mac := hmac.New(sha256.New, k.naming)
	mac.Write(data)
	return ID(mac.Sum(nil))
}

// KeyStore keeps keys. A write that has returned survives a power cut.
type KeyStore interface {
	// PutArchiveKeys writes all or none.
	PutArchiveKeys(ctx context.Context, keys ...KeyRecord) error
	// ArchiveKeys leaves out the retired ones that nothing needs.
	ArchiveKeys(ctx context.Context) ([]KeyRecord, error)
}

// Keyring has the projects' keys.
type Keyring struct {
	store KeyStore

	mu      sync.Mutex
	masters Masters
	keys    map[string]*Key
}

// OpenKeyring retires the keys that the first master does not open, and wraps them with that.
func OpenKeyring(ctx context.Context, store KeyStore, masters Masters) (*Keyring, error) {
	if len(masters.Keys) == 0 || slices.ContainsFunc(masters.Keys, func(master string) bool { return len(master) < 32 }) {
		return nil, errors.New("each key for the archive must have at least 32 characters")
	}
	r := &Keyring{store: store, masters: masters, keys: make(map[string]*Key)}
	return r, r.Load(ctx)
}

// Load also finds the keys that other nodes have made.
func (r *Keyring) Load(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	records, err := r.store.ArchiveKeys(ctx)
	outdated := false
	for _, record := range records {
		for i, master := range r.masters.Keys {
			if secret, err := unseal(cipherOf([]byte(master), "keys"), record.Wrapped, record.place()); err == nil {
				r.keys[record.ID], outdated = newKey(record, secret), outdated || i > 0
				break
			}
		}
	}
	if outdated {
		err = r.retireAllLocked(ctx)
	}
	return err
}

func (r *Keyring) wrapLocked(k *Key) KeyRecord {
	record := k.KeyRecord
	record.Wrapped = seal(cipherOf([]byte(r.masters.Keys[0]), "keys"), k.secret, k.place())
	return record
}

func (r *Keyring) retireAllLocked(ctx context.Context) error {
	var records []KeyRecord
	for _, k := range r.keys {
		k.Retired = true
		records = append(records, r.wrapLocked(k))
	}
	return r.store.PutArchiveKeys(ctx, records...)
}

// Rotate keeps the old master until nothing needs that, so that a crash loses nothing.
func (r *Keyring) Rotate(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.masters.Save == nil {
		return r.retireAllLocked(ctx)
	}
	both := append([]string{NewMaster()}, r.masters.Keys...)
	if err := r.masters.Save(both); err != nil {
		return fmt.Errorf("store the archive's key: %w", err)
	}
	r.masters.Keys = both
	if err := r.retireAllLocked(ctx); err != nil {
		return err
	}
	r.masters.Keys = both[:1]
	return r.masters.Save(r.masters.Keys)
}

// Current makes a project's key if it has none.
func (r *Keyring) Current(ctx context.Context, project string) (*Key, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, k := range r.keys {
		if k.Project == project && !k.Retired {
			return k, nil
		}
	}
	k := newKey(KeyRecord{ID: strings.ToLower(rand.Text()[:16]), Project: project}, []byte(NewMaster()))
	if err := r.store.PutArchiveKeys(ctx, r.wrapLocked(k)); err != nil {
		return nil, err
	}
	r.keys[k.ID] = k
	return k, nil
}

// Find returns a key by its id.
func (r *Keyring) Find(id string) (_ *Key, retired bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	k := r.keys[id]
	if k == nil {
		err = errdefs.New(errdefs.Conflict, "the snapshot was archived under a key that this server does not have")
	}
	return k, cmp.Or(k, new(Key)).Retired, err
}
