package agent

import (
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"ramet/internal/guest"
	"ramet/internal/sys/errdefs"
)

func detailsOf(name string, kind guest.FileType) (details guest.Details) {
	if kind == guest.Symlink {
		details.Resolved, _ = filepath.EvalSymlinks(name) // It may lead nowhere.
		if info, err := os.Stat(details.Resolved); err == nil {
			details.ResolvedType = map[bool]guest.FileType{false: guest.Regular, true: guest.Directory}[info.IsDir()]
		}
	}
	room := guest.MaxMetadataBytes
	for _, key := range metadataKeys(name) {
		value := make([]byte, room+1)
		if n, err := unix.Getxattr(name, guest.MetadataPrefix+key, value); err == nil && len(key)+n <= room {
			if details.Metadata == nil {
				details.Metadata = make(map[string]string)
			}
			details.Metadata[key], room = string(value[:n]), room-len(key)-n
		}
	}
	return details
}

func metadataKeys(name string) (keys []string) {
	size, err := unix.Listxattr(name, nil)
	if err != nil || size == 0 {
		return nil
	}
	names := make([]byte, size)
	if size, err = unix.Listxattr(name, names); err != nil {
		return nil
	}
	for attribute := range strings.SplitSeq(string(names[:size]), "\x00") {
		if key, found := strings.CutPrefix(attribute, guest.MetadataPrefix); found {
			keys = append(keys, key)
		}
	}
	return keys
}

func replaceMetadata(name string, metadata map[string]string) error {
	for _, key := range metadataKeys(name) {
		_ = unix.Removexattr(name, guest.MetadataPrefix+key) // It may have just gone.
	}
	for key, value := range metadata {
		if err := unix.Setxattr(name, guest.MetadataPrefix+key, []byte(value), 0); err == unix.EOPNOTSUPP {
			return errdefs.Field("metadata", "this file system keeps none")
		} else if err != nil {
			return err
		}
	}
	return nil
}
