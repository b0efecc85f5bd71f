package secrets

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"errors"
)

// MinKeyBytes is the length of the shortest master key.
const MinKeyBytes = 32

// sealVersion is the first byte of every sealed value. A nonce and the ciphertext of AES-256-GCM follow it.
const sealVersion = 1

// Vault has the master key, and with it all of a server's secrets.
type Vault struct {
	store  Store
	master []byte
	cipher cipher.AEAD
}

// Open takes the master key, from which every other key is derived.
func Open(store Store, master []byte) (*Vault, error) {
	if len(master) < MinKeyBytes {
		return nil, errors.New("the key for secrets must have at least 32 characters")
	}
	v := &Vault{store: store, master: master}
	block, err := aes.NewCipher(v.Derive("secrets"))
	if err != nil {
		return nil, err
	}
	v.cipher, err = cipher.NewGCMWithRandomNonce(block)
	if err != nil {
		return nil, err
	}
	return v, nil
}

// Derive returns a key for one purpose.
func (v *Vault) Derive(purpose string) []byte {
	key, _ := hkdf.Key(sha256.New, v.master, nil, "ramet "+purpose, 32) // It fails only for a far greater length.
	return key
}

// Seal encrypts a value, which Unseal opens only with the same associated data.
func (v *Vault) Seal(value, associatedData []byte) []byte {
	return v.cipher.Seal([]byte{sealVersion}, nil, value, associatedData)
}

// Unseal undoes Seal.
func (v *Vault) Unseal(sealed, associatedData []byte) (value []byte, opened bool) {
	if len(sealed) == 0 || sealed[0] != sealVersion {
		return nil, false
	}
	value, err := v.cipher.Open(nil, nil, sealed[1:], associatedData)
	return value, err == nil
}
