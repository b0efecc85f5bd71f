package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
	"github.com/spf13/pflag"
)

// Apply gives each flag that was not set its value from the environment, or else from the TOML file at path, if there is one.
func Apply(flags *pflag.FlagSet, getenv func(string) string, path string) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		variable := "RAMET_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		if value := strings.TrimSpace(getenv(variable)); value != "" && !flag.Changed {
			values := []string{value}
			if isList(flag) {
				values = strings.FieldsFunc(value, func(r rune) bool { return r == ',' })
			}
			if failure := set(flag, values); failure != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", variable, failure))
			}
		}
	})
	if err != nil || path == "" {
		return err
	}
	text, err := ReadText(path)
	if err != nil {
		return err
	} else if err := applyFile(flags, text); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func applyFile(flags *pflag.FlagSet, text string) error {
	var file map[string]any
	if _, err := toml.Decode(text, &file); err != nil {
		return err
	}
	seen := make(map[*pflag.Flag]string)
	for _, key := range slices.Sorted(maps.Keys(file)) {
		flag := flags.Lookup(strings.ReplaceAll(key, "_", "-"))
		if flag == nil {
			return fmt.Errorf("there is no setting %.100q; `ramet serve --help` lists them", key)
		} else if other, twice := seen[flag]; twice {
			return fmt.Errorf("%s and %s are the same setting", other, key)
		}
		seen[flag] = key
		values, err := asText(file[key], isList(flag))
		if err == nil && !flag.Changed {
			err = set(flag, values)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
	}
	return nil
}

func isList(flag *pflag.Flag) bool {
	_, is := flag.Value.(pflag.SliceValue)
	return is
}

func asText(value any, mayBeList bool) (texts []string, err error) {
	values, is := value.([]any)
	if !is {
		values = []any{value}
	} else if !mayBeList {
		return nil, errors.New("it takes one value, not a list")
	}
	for _, value := range values {
		switch value.(type) {
		case string, int64, float64, bool:
			texts = append(texts, fmt.Sprint(value))
		default:
			return nil, errors.New("it takes text, a number, true or false")
		}
	}
	return texts, nil
}

func set(flag *pflag.Flag, values []string) error {
	flag.Changed = true
	for _, value := range values {
		if flag.Value.Set(strings.TrimSpace(value)) != nil {
			return fmt.Errorf("%.100q is not a valid %s", value, flag.Value.Type())
		}
	}
	return nil
}
