package plan

import (
	"regexp"
	"strconv"
)

// MountsDir has a directory for each of the operation's file systems.
const MountsDir = "/.ramet-mounts"

// MountDir returns the directory of a file system, by its number.
func MountDir(number int) string { return MountsDir + "/" + strconv.Itoa(number) }

var mountDirPattern = regexp.MustCompile(regexp.QuoteMeta(MountsDir) + `/[0-9]+/?`)

// WithoutMountDirs rewrites the paths in a message as they are within their file systems.
func WithoutMountDirs(message string) string { return mountDirPattern.ReplaceAllString(message, "/") }
