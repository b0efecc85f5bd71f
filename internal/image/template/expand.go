package template

import (
	"maps"
	"regexp"
	"slices"

	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"ramet/internal/sys/errdefs"
)

// rationed implements shell.EnvGetter, and hands out only so many bytes.
type rationed struct {
	variables
	left int
}

func (r *rationed) Get(name string) (string, bool) {
	value, ok := r.variables[name]
	if r.left -= len(value); r.left < 0 {
		return "", ok
	}
	return value, ok
}

func (r *rationed) Keys() []string { return slices.Collect(maps.Keys(r.variables)) }

var replacesAll = regexp.MustCompile(`\$\{[^{}/]*//`)

// expand is bounded, since a few words could otherwise ask for gigabytes.
func expand(lexer *shell.Lex, word string, with variables) (string, error) {
	const most, mostToReplaceIn = 1 << 20, 4 << 10
	ration := &rationed{with, most}
	if count := len(replacesAll.FindAllString(word, 2)); count > 0 { // That multiplies two lengths.
		ration.left = mostToReplaceIn - len(word) - (count-1)*most
	}
	var expanded string
	var err error
	if ration.left >= 0 {
		expanded, _, err = lexer.ProcessWord(word, ration)
	}
	if err != nil {
		return "", errdefs.New(errdefs.Invalid, "%.500s", err)
	} else if ration.left < 0 || len(expanded) > 2*most {
		return "", errdefs.New(errdefs.Invalid, "%.100q expands to too much", word)
	}
	return expanded, nil
}
