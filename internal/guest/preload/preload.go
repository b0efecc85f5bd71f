// Package preload puts the library of package reseed into a program's LD_PRELOAD.
package preload

import (
	"regexp"
	"slices"
	"strings"
)

// Library is where a guest has it.
const Library = "/dev/.ramet/reseed.so"

const variable = "LD_PRELOAD="

var interpreterName = regexp.MustCompile(`^(python(3[.0-9]*[dmt]*)?|platform-python[.0-9]*|node(js)?-?[0-9]*)$`)

// IsWantedBy reports whether a program's file is named as Python's and Node's are.
func IsWantedBy(name string) bool { return interpreterName.MatchString(name) }

// ForOneProgram puts the library last. From there it removes itself, so that the program finds the environment that it was given.
func ForOneProgram(env []string) []string {
	return with(env, Library, func(others string) string { return others + ":" + Library })
}

// ForAllPrograms puts the library first and ends it with a colon. There it stays, so that the program's descendants load it too.
func ForAllPrograms(env []string) []string {
	return with(env, Library+":", func(others string) string { return Library + ":" + others })
}

func with(env []string, alone string, beside func(others string) string) []string {
	i := slices.IndexFunc(env, func(entry string) bool { return strings.HasPrefix(entry, variable) })
	if i < 0 {
		return append(slices.Clip(env), variable+alone)
	}
	if strings.Contains(env[i], Library) {
		return env
	}
	env = slices.Clone(env)
	env[i] = variable + beside(strings.TrimPrefix(env[i], variable))
	return env
}
