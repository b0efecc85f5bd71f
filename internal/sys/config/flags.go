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
func Apply(flags *pflag.FlagSet, getenv func(string) string, path string) error {
	var errs []error
	flags.VisitAll(func(flag *pflag.Flag) { errs = append(errs, applyVariable(flag, getenv)) })
	if err := errors.Join(errs...); err != nil {
		return err
	}
	if path == "" {
		return nil
	}
	text, err := ReadText(path)
	if err != nil {
		return err
	}
	if err := applyFile(flags, text); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func applyVariable(flag *pflag.Flag, getenv func(string) string) error {
	variable := "RAMET_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
	value := strings.TrimSpace(getenv(variable))
	if value == "" || flag.Changed {
		return nil
	}
	values := []string{value}
	if isList(flag) {
		values = strings.FieldsFunc(value, func(r rune) bool { return r == ',' })
	}
	if err := set(flag, values); err != nil {
		return fmt.Errorf("%s: %w", variable, err)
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
		}
		if other, twice := seen[flag]; twice {
			return fmt.Errorf("%s and %s are the same setting", other, key)
		}
		seen[flag] = key
		if err := applySetting(flag, file[key]); err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
	}
	return nil
}

// applySetting checks the type of a value even if the flag has been set, so that a mistake in the file does not stay hidden.
func applySetting(flag *pflag.Flag, value any) error {
	values, isArray := value.([]any)
	if isArray && !isList(flag) {
		return errors.New("it takes one value, not a list")
	}
	if !isArray {
		values = []any{value}
	}
	texts, err := asText(values)
	if err != nil || flag.Changed {
		return err
	}
	return set(flag, texts)
}

func isList(flag *pflag.Flag) bool {
	_, is := flag.Value.(pflag.SliceValue)
	return is
}

func asText(values []any) ([]string, error) {
	var texts []string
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
