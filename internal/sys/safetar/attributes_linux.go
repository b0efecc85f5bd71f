package safetar

import (
	"strings"

	"golang.org/x/sys/unix"
)

// maxAttributeBytes is Linux's limit on one value, and on the list of a file's names.
const maxAttributeBytes = 64 << 10

// attributeRecords returns a file's extended attributes as PAX records. It takes only the user's own.
// A security label means nothing on another machine, and BuildKit drops a context's capabilities too.
func attributeRecords(file string) map[string]string {
	size, err := unix.Llistxattr(file, nil)
	if err != nil || size == 0 { // Some file systems have no attributes.
		return nil
	}
	buffer := make([]byte, maxAttributeBytes)
	size, err = unix.Llistxattr(file, buffer)
	if err != nil {
		return nil
	}
	records := make(map[string]string)
	for name := range strings.SplitSeq(string(buffer[:size]), "\x00") {
		if !strings.HasPrefix(name, "user.") {
			continue
		}
		if size, err := unix.Lgetxattr(file, name, buffer); err == nil { // It may have been removed since.
			records["SCHILY.xattr."+name] = string(buffer[:size])
		}
	}
	return records
}
