package chunkstore

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"runtime"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// KeyRecord is a project's key as the database keeps it.
type KeyRecord struct {
	ID      string
	Project string
	// Wrapped is the key's secret, encrypted with a master key.
	Wrapped []byte
	// Retired says that the key only decrypts what it has encrypted earlier.
	Retired bool
}

// associatedData binds a wrapped secret to its record, so that it cannot be passed off as another project's.
func (k KeyRecord) associatedData() string { return k.ID + " " + k.Project }

// Key names and encrypts the chunks of one project.
type Key struct {
	KeyRecord
	secret    []byte
	namingKey []byte
	chunkKey  [32]byte
	cipher    cipher.AEAD
}

func newKey(record KeyRecord, secret []byte) *Key {
	chunkKey := [32]byte(deriveKey(secret, "chunks"))
	return &Key{KeyRecord: record, secret: secret, namingKey: deriveKey(secret, "names"), chunkKey: chunkKey, cipher: cipherOf(chunkKey)}
}

// IDOf returns the id of a chunk with the given data. The id tells nothing about the data to whoever lacks the key.
func (k *Key) IDOf(data []byte) ID {
	mac := hmac.New(sha256.New, k.namingKey)
	mac.Write(data)
	return ID(mac.Sum(nil))
}

// Seal compresses and encrypts a chunk's data. The result can be opened only under the same object name.
func (k *Key) Seal(objectName string, data []byte) []byte {
	return seal(k.cipher, compressor().EncodeAll(data, nil), objectName)
}

// ErrDamaged says that an object is not what was stored under its name.
var ErrDamaged = errors.New("the object is damaged")

// OpenChunk is the inverse of Seal. It returns the data that fills the chunk's runs, or ErrDamaged.
func (k *Key) OpenChunk(chunk *Chunk, sealed []byte) ([]byte, error) {
	var length int64
	for _, run := range chunk.Runs {
		length += min(run.Length, maxObjectBytes) // A damaged record must not make the sum overflow.
	}
	compressed, err := unseal(k.cipher, sealed, ObjectName(k.ID, chunk.ID))
	if err != nil {
		return nil, ErrDamaged
	}
	const slack = 64 // The decoder's fastest loop writes a little beyond the data.
	data, err := decompressor().DecodeAll(compressed, make([]byte, 0, min(length, maxChunkBytes)+slack))
	if err != nil || int64(len(data)) != length {
		return nil, ErrDamaged
	}
	return data, nil
}

var compressor = sync.OnceValue(func() *zstd.Encoder {
	// Compressing takes most of an upload's time, but a large host's CPUs are mainly for its sandboxes.
	cpus := min(max(runtime.NumCPU()/4, 2), 8)
	encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderCRC(false), zstd.WithWindowSize(maxChunkBytes), zstd.WithEncoderConcurrency(cpus)) // The options are valid.
	return encoder
})

var decompressor = sync.OnceValue(func() *zstd.Decoder {
	decoder, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxObjectBytes)) // The option is valid.
	return decoder
})

func deriveKey(secret []byte, purpose string) []byte {
	key, _ := hkdf.Key(sha256.New, secret, nil, "ramet archive "+purpose, 32) // It fails only for a great length.
	return key
}

func newCipher(secret []byte, purpose string) cipher.AEAD {
	return cipherOf([32]byte(deriveKey(secret, purpose)))
}

func cipherOf(key [32]byte) cipher.AEAD {
	block, _ := aes.NewCipher(key[:])              // The key has the right length.
	aead, _ := cipher.NewGCMWithRandomNonce(block) // The block cipher is AES.
	return aead
}

// sealVersion is the first byte of a wrapped key and of an object. A nonce and the AES-256-GCM ciphertext follow it.
const sealVersion = 1

func seal(aead cipher.AEAD, plaintext []byte, associatedData string) []byte {
	return aead.Seal([]byte{sealVersion}, nil, plaintext, []byte(associatedData))
}

func unseal(aead cipher.AEAD, sealed []byte, associatedData string) ([]byte, error) {
	ciphertext, isKnown := bytes.CutPrefix(sealed, []byte{sealVersion})
	if !isKnown {
		return nil, errors.New("it has an unknown format")
	}
	return aead.Open(nil, nil, ciphertext, []byte(associatedData))
}
