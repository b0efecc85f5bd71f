package chunkstore

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"path/filepath"
	"strings"
)

// ObjectStore holds immutable objects under the names that ObjectName makes. It must be safe for concurrent use.
type ObjectStore interface {
	// Size returns fs.ErrNotExist if there is no such object.
	Size(ctx context.Context, name string) (int64, error)
	// Get returns at most maxObjectBytes of an object, or fs.ErrNotExist if there is no such object.
	Get(ctx context.Context, name string) ([]byte, error)
	// Put returns once the object is whole and would survive a power cut. No reader ever sees a part of an object.
	Put(ctx context.Context, name string, data []byte) error
	// Remove succeeds if there is no such object.
	Remove(ctx context.Context, name string) error
	// Close drops any idle connections.
	Close()
}

// maxObjectBytes is more than any chunk takes once it is compressed and encrypted.
const maxObjectBytes = 2 * maxChunkBytes

// readObject reads at most maxObjectBytes. The expected size, which may be wrong, only saves it from copying.
func readObject(body io.Reader, expected int64) ([]byte, error) {
	buffer := bytes.NewBuffer(make([]byte, 0, min(max(expected, 0), maxObjectBytes)+bytes.MinRead))
	_, err := buffer.ReadFrom(io.LimitReader(body, maxObjectBytes))
	return buffer.Bytes(), err
}

// OpenObjectStore opens the object store at a location, which is an absolute path or s3://BUCKET/PREFIX.
// It contacts no server, so that Ramet starts while the store is down. Its errors name flag, the setting that gave the location.
func OpenObjectStore(flag, location string, s3 S3Options) (ObjectStore, error) {
	if bucketAndPrefix, isS3 := strings.CutPrefix(location, "s3://"); isS3 {
		return openS3(flag, bucketAndPrefix, s3)
	}
	if filepath.IsAbs(location) {
		return openDirectory(location)
	}
	return nil, fmt.Errorf("%s: %q is neither an absolute path nor s3://BUCKET/PREFIX", flag, location)
}
