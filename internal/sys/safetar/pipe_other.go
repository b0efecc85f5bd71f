//go:build !linux

package safetar

import (
	"archive/tar"
	"os"
)

// makePipe has no call here that is sure to stay inside the directory.
func makePipe(*os.Root, string, *tar.Header) error { return errNoPipes }
