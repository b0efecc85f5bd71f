package cli

import (
	"fmt"
	"maps"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"ramet/internal/sys/config"
)

// envOptions are the flags that give environment variables.
type envOptions struct{ settings, files []string }

func (o *envOptions) addFlags(flags *pflag.FlagSet) {
	flags.StringArrayVarP(&o.settings, "env", "e", nil, "NAME=VALUE, or NAME to pass on your own variable")
	flags.StringArrayVar(&o.files, "env-file", nil, "a `file` of NAME=VALUE lines; --env overrides it")
}

func (o *envOptions) read() (map[string]string, error) {
	env := make(map[string]string)
	for _, path := range o.files {
		inFile, err := config.ReadEnv(path)
		if err != nil {
			return nil, err
		}
		maps.Copy(env, inFile)
	}
	given, err := parseEnv(o.settings)
	maps.Copy(env, given)
	return env, err
}

// parseEnv takes NAME=VALUE, or NAME for the value that the variable has in this process.
func parseEnv(settings []string) (map[string]string, error) {
	env := make(map[string]string)
	for _, setting := range settings {
		name, value, found := strings.Cut(setting, "=")
		if !found {
			value, found = os.LookupEnv(name)
		}
		if !found {
			return nil, fmt.Errorf("--env %s: give NAME=VALUE, or the name of a variable that is set here", name)
		}
		env[name] = value
	}
	return env, nil
}
