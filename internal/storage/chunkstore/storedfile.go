package chunkstore

import (
	"encoding/binary"
	"errors"
	"sort"
)

// Access is all that a process without the database needs to read the files that have been sealed for it.
type Access struct {
	// Location and S3 are as for OpenObjectStore.
	Location string
	S3       S3Options
	// SealingKey is for StoredFile.Seal and OpenStoredFile.
	SealingKey [32]byte
}

// SealingKey derives Access.SealingKey from a master key, about which it tells nothing.
func SealingKey(masterKey string) [32]byte {
	return [32]byte(deriveKey([]byte(masterKey), "stored files"))
}

// StoredFile says how to read one file from an object store. What no chunk has is zeros.
type StoredFile struct {
	Key    *Key
	Size   int64
	Chunks []*Chunk
}

// FirstChunkAfter returns the index of the first chunk that ends after an offset, or else the number of chunks.
func (f StoredFile) FirstChunkAfter(offset int64) int {
	return sort.Search(len(f.Chunks), func(i int) bool { return f.Chunks[i].End() > offset })
}

// Seal encrypts the file's list of chunks together with the key that decrypts them, so that both can lie on a disk.
// The result opens only under the same name.
func (f StoredFile) Seal(sealingKey [32]byte, name string) []byte {
	encoded := appendText(nil, f.Key.ID)
	encoded = appendText(encoded, f.Key.Project)
	encoded = append(encoded, f.Key.chunkKey[:]...)
	encoded = binary.AppendUvarint(encoded, uint64(f.Size))
	encoded = File{Chunks: f.Chunks}.appendChunks(appendText(encoded, ""))
	return seal(cipherOf(sealingKey), encoded, name)
}

func appendText(encoded []byte, text string) []byte {
	encoded = binary.AppendUvarint(encoded, uint64(len(text)))
	return append(encoded, text...)
}

var errDamagedList = errors.New("the list of a file's chunks is damaged, or was sealed with another key")

// OpenStoredFile is the inverse of StoredFile.Seal. The file's key can only open chunks.
func OpenStoredFile(sealingKey [32]byte, name string, sealed []byte) (StoredFile, error) {
	encoded, err := unseal(cipherOf(sealingKey), sealed, name)
	if err != nil {
		return StoredFile{}, errDamagedList
	}
	return decodeStoredFile(encoded)
}

func decodeStoredFile(encoded []byte) (StoredFile, error) {
	d := decoder{rest: encoded}
	key := new(Key)
	key.ID = string(d.bytes(d.number()))
	key.Project = string(d.bytes(d.number()))
	copy(key.chunkKey[:], d.bytes(int64(len(key.chunkKey))))
	key.cipher = cipherOf(key.chunkKey)
	file := StoredFile{Key: key, Size: d.number()}
	file.Chunks = d.file().Chunks
	if d.damaged || len(d.rest) > 0 || !file.isInOrder() {
		return StoredFile{}, errDamagedList
	}
	return file, nil
}

// isInOrder reports whether each chunk has data, and all runs follow each other inside the file and begin on a page.
func (f StoredFile) isInOrder() bool {
	var end int64
	for _, chunk := range f.Chunks {
		if len(chunk.Runs) == 0 {
			return false
		}
		for _, run := range chunk.Runs {
			if run.Offset < end || run.Offset%page != 0 || run.Length == 0 {
				return false
			}
			end = run.Offset + run.Length
		}
	}
	return end <= f.Size
}
