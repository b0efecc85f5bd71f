package agent

import (
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"ramet/internal/guest"
	"ramet/internal/sys/errdefs"
)

func detailsOf(name string, kind guest.FileType) guest.Details {
	details := guest.Details{Metadata: readMetadata(name)}
	if kind != guest.Symlink {
		return details
	}
	details.Resolved, _ = filepath.EvalSymlinks(name) // The link may lead nowhere.
	info, err := os.Stat(details.Resolved)
	if err != nil {
		return details
	}
	details.ResolvedType = guest.Regular
	if info.IsDir() {
		details.ResolvedType = guest.Directory
	}
	return details
}

// readMetadata leaves out what would exceed guest.MaxMetadataBytes.
func readMetadata(name string) (metadata map[string]string) {
	left := guest.MaxMetadataBytes
	for _, key := range metadataKeys(name) {
		value := make([]byte, left+1)
		n, err := unix.Getxattr(name, guest.MetadataPrefix+key, value)
		if err != nil || len(key)+n > left {
			continue
		}
		if metadata == nil {
			metadata = make(map[string]string)
		}
		metadata[key] = string(value[:n])
		left -= len(key) + n
	}
	return metadata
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
		err := unix.Setxattr(name, guest.MetadataPrefix+key, []byte(value), 0)
		if err == unix.EOPNOTSUPP {
			return errdefs.Field("metadata", "this file system keeps none")
		}
		if err != nil {
			return err
		}
	}
	return nil
}
