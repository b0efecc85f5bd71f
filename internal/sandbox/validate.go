package sandbox

import (
	"path/filepath"
	"regexp"
	"strings"

	"ramet/internal/guest"
	"ramet/internal/sys/errdefs"
)

// Limits on a sandbox's labels.
const (
	MaxLabels          = 64
	MaxLabelNameBytes  = 128
	MaxLabelValueBytes = 1024
)

// MaxEnvBytes bounds a sandbox's variables, and again a command's.
const MaxEnvBytes = 64 << 10

// MaxArgumentBytes bounds a command's line, since Linux takes no longer argument.
const MaxArgumentBytes = 128<<10 - 1

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

// CheckRange refuses a field's value unless it is from least to most.
func CheckRange(field string, value, least, most int) error {
	if value < least || value > most {
		return errdefs.Field(field, "must be from %d to %d here, not %d", least, most, value)
	}
	return nil
}

// CheckName checks the name of a sandbox or a snapshot, which may be empty.
func CheckName(name string) error {
	if name != "" && (!validName.MatchString(name) || LooksLikeID(name)) {
		return errdefs.Field("name", "must be up to 63 letters, digits, dots, dashes and underscores, begin with a letter or digit, and not look like an id")
	}
	return nil
}

// CheckLabels refuses labels that are past the limits.
func CheckLabels(labels map[string]string) error {
	if len(labels) > MaxLabels {
		return errdefs.Field("labels", "are %d, and the limit is %d", len(labels), MaxLabels)
	}
	for name, value := range labels {
		if name == "" || len(name) > MaxLabelNameBytes || strings.ContainsAny(name, "=\x00") {
			return errdefs.Field("labels", "%.200q is not a name of up to %d bytes without =", name, MaxLabelNameBytes)
		}
		if len(value) > MaxLabelValueBytes || strings.ContainsRune(value, 0) {
			return errdefs.Field("labels", "the value of %s has a NUL, or more than %d bytes", name, MaxLabelValueBytes)
		}
	}
	return nil
}

// CheckEnv refuses variables that no process could have, or that are past the limit.
func CheckEnv(env map[string]string) error {
	size := 0
	for name, value := range env {
		if name == "" || strings.ContainsAny(name, "=\x00") {
			return errdefs.Field("env", "%.100q is not the name of a variable", name)
		}
		if strings.ContainsRune(value, 0) {
			return errdefs.Field("env", "the value of %.100s holds a NUL byte", name)
		}
		size += len(name) + len(value) + 2
	}
	if size > MaxEnvBytes {
		return errdefs.Field("env", "takes %d bytes, and the limit is %d", size, MaxEnvBytes)
	}
	return nil
}

// CheckDefaults refuses an image's defaults that are past the limits.
func CheckDefaults(defaults guest.Defaults) error {
	if len(defaults.User) > 200 || len(defaults.Dir) > 4096 {
		return errdefs.New(errdefs.Invalid, "its user or its working directory is too long")
	}
	if err := checkStack(defaults.Stack); err != nil {
		return err
	}
	return CheckEnv(defaults.Env)
}

// MaxComposeFiles bounds the files of one stack.
const MaxComposeFiles = 16

func checkStack(stack *guest.Stack) error {
	if stack == nil {
		return nil
	}
	if len(stack.Files) > MaxComposeFiles || len(stack.Dir) > 4096 {
		return errdefs.Field("compose.files", "are at most %d", MaxComposeFiles)
	}
	for _, file := range stack.Files {
		if !filepath.IsLocal(file) || len(file) > 4096 || strings.ContainsRune(file, 0) {
			return errdefs.Field("compose.files", "%.200q is not a path within the build's context", file)
		}
	}
	return nil
}
