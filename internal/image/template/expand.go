package template

import (
	"maps"
	"regexp"
	"slices"

	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"ramet/internal/sys/errdefs"
)

// variables are the values of a Dockerfile's ARG and ENV instructions, by name.
type variables map[string]string

const (
	// maxSubstitutedBytes bounds the values that go into one word, since a few words could otherwise ask for gigabytes.
	maxSubstitutedBytes = 1 << 20
	// maxReplaceAllBytes is far lower, since the result of ${a//b/c} can be as long as the product of two lengths.
	maxReplaceAllBytes = 4 << 10
)

var replaceAll = regexp.MustCompile(`\$\{[^{}/]*//`)

// expand replaces the variables in a word.
func expand(lexer *shell.Lex, word string, with variables) (string, error) {
	tooMuch := errdefs.New(errdefs.Invalid, "%.100q expands to too much", word)
	limited := &limitedVariables{values: with, bytesLeft: maxSubstitutedBytes}
	replacements := len(replaceAll.FindAllString(word, 2))
	if replacements == 1 {
		limited.bytesLeft = maxReplaceAllBytes - len(word)
	}
	if replacements > 1 || limited.bytesLeft < 0 {
		return "", tooMuch
	}
	expanded, _, err := lexer.ProcessWord(word, limited)
	if err != nil {
		return "", errdefs.New(errdefs.Invalid, "%.500s", err)
	}
	if limited.bytesLeft < 0 || len(expanded) > 2*maxSubstitutedBytes {
		return "", tooMuch
	}
	return expanded, nil
}

// limitedVariables implements shell.EnvGetter. Once it has handed out its bytes, every value is empty.
type limitedVariables struct {
	values    variables
	bytesLeft int
}

func (v *limitedVariables) Get(name string) (string, bool) {
	value, found := v.values[name]
	v.bytesLeft -= len(value)
	if v.bytesLeft < 0 {
		return "", found
	}
	return value, found
}

func (v *limitedVariables) Keys() []string { return slices.Collect(maps.Keys(v.values)) }
