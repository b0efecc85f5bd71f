// Package version says which Ramet this is.
package version

import (
	"fmt"
	"runtime/debug"
)

// Number is the release's version. The SDKs' packages and the Helm chart have the same.
const Number = "0.1.0"

// String returns Number, followed by the commit if the build has recorded one.
func String() string {
	info, found := debug.ReadBuildInfo()
	if !found {
		return Number
	}
	for _, setting := range info.Settings {
		if setting.Key == "vcs.revision" {
			return fmt.Sprintf("%s+%.12s", Number, setting.Value)
		}
	}
	return Number
}
