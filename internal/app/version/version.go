// Package version says which Ramet this is.
package version

import "runtime/debug"

// Number is also that of the SDKs' packages and of the chart.
const Number = "0.1.0"

// String adds the commit, if the build had one.
func String() string {
	if info, found := debug.ReadBuildInfo(); found {
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				return Number + "+" + setting.Value[:min(len(setting.Value), 12)]
			}
		}
	}
	return Number
}
