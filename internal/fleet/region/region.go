// Package region makes ids, each of which says where its owner is, and names what an edge and a region tell each other.
package region

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"regexp"
)

// Name is a region's. A server that is in none has an empty one.
type Name string

// The headers between callers, edges and regions.
const (
	// Header pins a request, and names the region that has answered.
	Header = "Ramet-Region"
	// AttemptHeader marks a create that may be withdrawn, and QueueHeader shortens its wait for room.
	AttemptHeader = "Ramet-Attempt"
	QueueHeader   = "Ramet-Queue-Timeout"
	// ProbeHeader asks only whether a signed URL of E2B's is of a sandbox here.
	ProbeHeader = "Ramet-Probe"
)

// IDLength is that of two letters for the kind, a region's code and 103 random bits. An id can be a host name.
const IDLength = 24

const alphabet = "0123456789abcdefghijklmnopqrstuvwxyz"

var (
	validName = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,31}$`)
	validID   = regexp.MustCompile(`^(sb|sn|sg|ar)[a-z0-9]{22}$`)
)

// Check refuses an empty one too.
func (n Name) Check() error {
	if !validName.MatchString(string(n)) {
		return fmt.Errorf("%.50q is not up to 32 lower-case letters, digits and dashes", n)
	}
	return nil
}

// Code is the two characters that stand for it in ids. Those of no region are 00.
func (n Name) Code() string {
	if n == "" {
		return "00"
	}
	sum := sha256.Sum256([]byte(n))
	number := 1 + int(binary.BigEndian.Uint16(sum[:]))%(len(alphabet)*len(alphabet)-1)
	return string([]byte{alphabet[number/len(alphabet)], alphabet[number%len(alphabet)]})
}

// NewID takes the two letters of a kind.
func (n Name) NewID(kind string) string {
	id := []byte(kind + n.Code())
	for len(id) < IDLength {
		var random [IDLength]byte
		_, _ = rand.Read(random[:]) // It never fails.
		for _, b := range random {
			if int(b) < 256/len(alphabet)*len(alphabet) && len(id) < IDLength {
				id = append(id, alphabet[int(b)%len(alphabet)])
			}
		}
	}
	return string(id)
}

// CodeOf returns nothing for what is not the id of a sandbox, a snapshot, a group or an artifact.
func CodeOf(id string) string {
	if !validID.MatchString(id) {
		return ""
	}
	return id[2:4]
}
