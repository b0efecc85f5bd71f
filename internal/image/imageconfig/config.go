// Package imageconfig keeps the OCI configuration of an image or a template: its environment, entrypoint, labels and so on.
package imageconfig

import (
	"cmp"
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"
	"unique"

	dockerspec "github.com/moby/docker-image-spec/specs-go/v1"

	"ramet/internal/guest"
	"ramet/internal/sys/errdefs"
)

// MaxBytes bounds a configuration in JSON.
const MaxBytes = 256 << 10

// Spec is a configuration in the type that BuildKit uses.
type Spec = dockerspec.DockerOCIImageConfig

// Config is a Spec that cannot change. It is held as JSON, and equal configurations share their memory,
// since the server has the records of all templates in memory.
//
// The zero value means that the configuration is unknown, as it is in the records of older releases.
type Config struct {
	encoded unique.Handle[string]
}

// New refuses a configuration that is past the limit.
func New(spec Spec) (Config, error) {
	encoded, err := json.Marshal(spec)
	if err != nil {
		return Config{}, err
	}
	if len(encoded) > MaxBytes {
		const format = "its environment, commands and labels take %d KiB, and may take %d"
		return Config{}, errdefs.New(errdefs.TooLarge, format, len(encoded)>>10, MaxBytes>>10)
	}
	return Config{encoded: unique.Make(string(encoded))}, nil
}

// IsZero reports whether the configuration is unknown.
func (c Config) IsZero() bool { return c == Config{} }

// Equal reports whether two configurations are the same.
func (c Config) Equal(other Config) bool { return c == other }

// Spec returns a copy that the caller may change. It is empty if the configuration is unknown.
func (c Config) Spec() Spec {
	var spec Spec
	if !c.IsZero() {
		_ = json.Unmarshal([]byte(c.encoded.Value()), &spec) // New has encoded it from the same type.
	}
	return spec
}

// SpecOr is Spec, but for an unknown configuration it returns as much as the record's defaults tell.
func (c Config) SpecOr(defaults guest.Defaults) Spec {
	if !c.IsZero() {
		return c.Spec()
	}
	var spec Spec
	spec.User = defaults.User
	spec.WorkingDir = defaults.Dir
	for _, name := range slices.Sorted(maps.Keys(defaults.Env)) {
		spec.Env = append(spec.Env, name+"="+defaults.Env[name])
	}
	return spec
}

// MarshalJSON implements json.Marshaler.
func (c Config) MarshalJSON() ([]byte, error) {
	if c.IsZero() {
		return []byte("null"), nil
	}
	return []byte(c.encoded.Value()), nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (c *Config) UnmarshalJSON(encoded []byte) error {
	var spec *Spec
	if err := json.Unmarshal(encoded, &spec); err != nil {
		return err
	}
	if spec == nil {
		*c = Config{}
		return nil
	}
	config, err := New(*spec)
	if err != nil {
		return err
	}
	*c = config
	return nil
}

// Defaults returns what the commands in an image get unless they say otherwise.
func Defaults(spec Spec) guest.Defaults {
	env := make(map[string]string)
	for _, setting := range spec.Env {
		name, value, _ := strings.Cut(setting, "=")
		if name != "" {
			env[name] = value
		}
	}
	return guest.Defaults{User: cmp.Or(spec.User, "root"), Dir: path.Join("/", spec.WorkingDir), Env: env, ContainerEnv: true}
}
