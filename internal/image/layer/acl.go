package layer

import (
	"encoding/binary"
	"errors"
	"math"
	"slices"
)

// aclEntry is a struct posix_acl_xattr_entry. An ACL's attribute has a version of 32 bits, and then such entries.
type aclEntry struct {
	Tag, Permissions uint16
	ID               uint32
}

const (
	aclVersion    = 2
	aclHeaderSize = 4
	aclEntrySize  = 8
	// aclNoID is the id of the entries that name no user or group.
	aclNoID = math.MaxUint32
)

// The tags, in the order that an ACL must have them.
const (
	aclOwner uint16 = 1 << iota
	aclUser
	aclOwningGroup
	aclGroup
	aclMask
	aclOthers
)

var errMalformedACL = errors.New("is not a valid ACL")

// parseACL accepts what Linux does. An ACL without entries stands for none.
func parseACL(value string) ([]aclEntry, error) {
	if value == "" {
		return nil, nil
	}
	data := []byte(value)
	if len(data)%aclEntrySize != aclHeaderSize || le.Uint32(data) != aclVersion {
		return nil, errMalformedACL
	}
	entries := make([]aclEntry, len(data)/aclEntrySize)
	if len(entries) == 0 {
		return nil, nil
	}
	if _, err := binary.Decode(data[aclHeaderSize:], le, entries); err != nil {
		return nil, err
	}
	if !isValidACL(entries) {
		return nil, errMalformedACL
	}
	for i, e := range entries {
		if !e.isNamed() {
			entries[i].ID = aclNoID
		}
	}
	return entries, nil
}

func (e aclEntry) isNamed() bool { return e.Tag == aclUser || e.Tag == aclGroup }

func isValidACL(entries []aclEntry) bool {
	var seen, last uint16
	for _, e := range entries {
		isKnown := slices.Contains([]uint16{aclOwner, aclUser, aclOwningGroup, aclGroup, aclMask, aclOthers}, e.Tag)
		isInOrder := e.Tag > last || (e.Tag == last && e.isNamed())
		if !isKnown || !isInOrder || e.Permissions > 7 || (e.isNamed() && e.ID == aclNoID) {
			return false
		}
		last = e.Tag
		seen |= e.Tag
	}
	required := aclOwner | aclOwningGroup | aclOthers
	if seen&(aclUser|aclGroup) != 0 {
		required |= aclMask
	}
	return seen&required == required
}

func encodeACL(entries []aclEntry) string {
	encoded, _ := binary.Append(le.AppendUint32(nil, aclVersion), le, entries) // Numbers always encode.
	return string(encoded)
}

func normalDefaultACL(value string) (_ string, isKept bool, _ error) {
	entries, err := parseACL(value)
	return encodeACL(entries), len(entries) > 0, err
}

// normalAccessACL makes an ACL agree with its file's mode, as the chmod does with which an unpacker ends.
// It leaves out an ACL that says no more than the mode, as Linux does.
func normalAccessACL(value string, mode uint32) (_ string, isKept bool, _ error) {
	entries, err := parseACL(value)
	if err != nil {
		return "", false, err
	}
	shifts := map[uint16]int{aclOwner: 6, aclMask: 3, aclOthers: 0}
	for i, e := range entries {
		if shift, isInMode := shifts[e.Tag]; isInMode {
			entries[i].Permissions = uint16(mode >> shift & 7)
		}
	}
	hasMask := slices.ContainsFunc(entries, func(e aclEntry) bool { return e.Tag == aclMask })
	return encodeACL(entries), hasMask, nil
}
