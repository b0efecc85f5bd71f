// Package region owns the names of regions, and the form of ids. Each id says which region has made it, so that an edge can route by it.
package region

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"regexp"
)

// Name is a region's name. It is empty on a server that is in no region.
type Name string

// IDLength is the length of an id: two letters for its kind, a region's code, and 103 random bits. An id can be a host name.
const IDLength = 24

const alphabet = "0123456789abcdefghijklmnopqrstuvwxyz"

var (
	validName = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,31}$`)
	validID   = regexp.MustCompile(`^(sb|sn|sg|ar)[a-z0-9]{22}$`)
)

// Check refuses a name that is empty or badly formed.
func (n Name) Check() error {
	if !validName.MatchString(string(n)) {
		return fmt.Errorf("%.50q is not up to 32 lower-case letters, digits and dashes", n)
	}
	return nil
}

// Code returns the two characters that stand for the region in ids. Only the empty name has the code 00.
func (n Name) Code() string {
	if n == "" {
		return "00"
	}
	const base = len(alphabet)
	hash := sha256.Sum256([]byte(n))
	number := 1 + int(binary.BigEndian.Uint16(hash[:]))%(base*base-1)
	return string([]byte{alphabet[number/base], alphabet[number%base]})
}

// NewID returns a random id in the region. It begins with kind, which has two letters.
func (n Name) NewID(kind string) string {
	// A byte from here on is passed over, since it would favour the start of the alphabet.
	const firstBiased = 256 / len(alphabet) * len(alphabet)
	id := []byte(kind + n.Code())
	for len(id) < IDLength {
		var random [IDLength]byte
		_, _ = rand.Read(random[:]) // This call never fails.
		for _, b := range random {
			if int(b) < firstBiased {
				id = append(id, alphabet[int(b)%len(alphabet)])
			}
		}
	}
	return string(id[:IDLength])
}

// CodeOf returns the region's code in the id of a sandbox, a snapshot, a group or an artifact. For anything else it returns nothing.
func CodeOf(id string) string {
	if !validID.MatchString(id) {
		return ""
	}
	return id[2:4]
}
