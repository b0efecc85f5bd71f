package layer

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Limits on a file's extended attributes. Each attribute takes up to 7 bytes besides its name and value.
const (
	MaxXattrBytes     = 64 << 10
	maxXattrNameBytes = 255
)

// xattrs is a file's extended attributes, as the entries that follow its inode in EROFS, in the order of their names.
// Equal attributes are thus equal strings.
type xattrs string

const (
	// xattrRecordPrefix begins the key of a tar's record that holds an attribute.
	xattrRecordPrefix = "SCHILY.xattr."

	userPrefix     = "user."
	trustedPrefix  = "trusted."
	securityPrefix = "security."
	capabilityName = securityPrefix + "capability"
	accessACLName  = "system.posix_acl_access"
	defaultACLName = "system.posix_acl_default"
)

// xattrPrefixes has the beginning of a name by the number that stands for it in an entry.
var xattrPrefixes = map[byte]string{1: userPrefix, 2: accessACLName, 3: defaultACLName, 4: trustedPrefix, 6: securityPrefix}

// An entry has the length of the rest of its name, the number of its prefix and the length of its value. The rest and the value follow.
const (
	xattrEntrySize = 4
	xattrAlignment = 4
)

// isOverlayXattr reports whether an attribute would steer an overlay file system. No image has one.
func isOverlayXattr(name string) bool {
	return strings.HasPrefix(name, trustedPrefix+"overlay.") || strings.HasPrefix(name, userPrefix+"overlay.")
}

// xattrsInTar returns what an image keeps of the attributes in a tar's records. An error completes a sentence that begins with the file's path.
func xattrsInTar(records map[string]string, mode uint32) (xattrs, error) {
	var all map[string]string
	for key, value := range records {
		name, isXattr := strings.CutPrefix(key, xattrRecordPrefix)
		if !isXattr {
			continue
		}
		if all == nil {
			all = make(map[string]string)
		}
		all[name] = value
	}
	return encodeXattrs(all, mode)
}

// encodeXattrs leaves out the attributes that a file of some mode cannot have in a sandbox.
func encodeXattrs(all map[string]string, mode uint32) (xattrs, error) {
	if len(all) == 0 {
		return "", nil
	}
	var encoded []byte
	for _, name := range slices.Sorted(maps.Keys(all)) {
		value, isKept, err := keptValue(name, all[name], mode)
		if err != nil {
			return "", fmt.Errorf("has the extended attribute %.100q, which %w", name, err)
		}
		if !isKept {
			continue
		}
		encoded = appendXattr(encoded, name, value)
		if len(encoded) > MaxXattrBytes {
			return "", errXattrsTooLarge
		}
	}
	return xattrs(encoded), nil
}

var errXattrsTooLarge = fmt.Errorf("has more than %d KiB of extended attributes", MaxXattrBytes>>10)

// keptValue returns an attribute's value as Linux would give it back. The attributes
// that it leaves out mean something only on another host, such as SELinux labels and those of macOS.
func keptValue(name, value string, mode uint32) (_ string, isKept bool, _ error) {
	fileType := mode & unix.S_IFMT
	switch {
	case isOverlayXattr(name):
		return "", false, nil
	case name == capabilityName:
		value, err := normalCapability(value)
		return value, true, err
	case name == accessACLName && fileType != unix.S_IFLNK:
		return normalAccessACL(value, mode)
	case name == defaultACLName && fileType == unix.S_IFDIR:
		return normalDefaultACL(value)
	case strings.HasPrefix(name, trustedPrefix):
		return value, true, checkXattrName(name)
	case strings.HasPrefix(name, userPrefix) && (fileType == unix.S_IFREG || fileType == unix.S_IFDIR):
		return value, true, checkXattrName(name)
	}
	return "", false, nil
}

func checkXattrName(name string) error {
	// A tar cannot hold a name with an equals sign.
	if name == userPrefix || name == trustedPrefix || len(name) > maxXattrNameBytes || strings.ContainsAny(name, "=\x00") {
		return errors.New("is not a valid name")
	}
	return nil
}

// normalCapability checks a struct vfs_cap_data. Revision 3 adds the id of a namespace's root, and with the id 0 means revision 2.
func normalCapability(value string) (string, error) {
	const (
		effectiveFlag        = 1
		revision2, revision3 = 2 << 24, 3 << 24
		size2, size3         = 20, 24
	)
	errMalformed := errors.New("is not a file capability")
	if len(value) != size2 && len(value) != size3 {
		return "", errMalformed
	}
	data := []byte(value)
	magic := le.Uint32(data)
	revision := magic &^ effectiveFlag
	if revision == revision2 && len(data) == size2 {
		return value, nil
	}
	if revision != revision3 || len(data) != size3 {
		return "", errMalformed
	}
	if le.Uint32(data[size2:]) != 0 {
		return value, nil
	}
	le.PutUint32(data, revision2|magic&effectiveFlag)
	return string(data[:size2]), nil
}

func appendXattr(encoded []byte, name, value string) []byte {
	for number, prefix := range xattrPrefixes {
		rest, hasPrefix := strings.CutPrefix(name, prefix)
		if !hasPrefix {
			continue
		}
		encoded = append(encoded, byte(len(rest)), number)
		encoded = le.AppendUint16(encoded, uint16(len(value)))
		encoded = append(encoded, rest...)
		encoded = append(encoded, value...)
	}
	for len(encoded)%xattrAlignment != 0 {
		encoded = append(encoded, 0)
	}
	return encoded
}

// decode returns the attributes by name. It stops at an entry that is cut off.
func (x xattrs) decode() map[string]string {
	all := make(map[string]string)
	for rest := string(x); len(rest) >= xattrEntrySize; {
		nameEnd := xattrEntrySize + int(rest[0])
		valueEnd := nameEnd + int(le.Uint16([]byte(rest[2:4])))
		end := (valueEnd + xattrAlignment - 1) &^ (xattrAlignment - 1)
		if end > len(rest) {
			break
		}
		all[xattrPrefixes[rest[1]]+rest[xattrEntrySize:nameEnd]] = rest[nameEnd:valueEnd]
		rest = rest[end:]
	}
	return all
}

// isValidFor reports whether encodeXattrs could have returned these bytes.
func (x xattrs) isValidFor(mode uint32) bool {
	again, err := encodeXattrs(x.decode(), mode)
	return err == nil && again == x
}

// tarRecords is the reverse of xattrsInTar.
func (x xattrs) tarRecords() map[string]string {
	if x == "" {
		return nil
	}
	records := make(map[string]string)
	for name, value := range x.decode() {
		records[xattrRecordPrefix+name] = value
	}
	return records
}
