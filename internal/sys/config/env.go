package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// ReadEnv reads a file of NAME=VALUE lines. The usual libraries expand $NAME, which would change a password unasked.
func ReadEnv(path string) (map[string]string, error) {
	text, err := ReadText(path)
	if err != nil {
		return nil, err
	}
	env, err := parseEnv(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return env, nil
}

var (
	blankLine  = regexp.MustCompile(`^[ \t]*(?:#.*)?(?:\n|$)`)
	assignment = regexp.MustCompile(`^[ \t]*(?:export[ \t]+)?([A-Za-z_][A-Za-z0-9_.-]*)[ \t]*=([ \t]*)`)
	comment    = regexp.MustCompile(`[ \t]#.*`)

	singleQuoted = regexp.MustCompile(`^'[^']*'`)
	doubleQuoted = regexp.MustCompile(`^"(?s:[^"\\]|\\.)*"`)
	unescape     = strings.NewReplacer("\\\n", "", `\n`, "\n", `\r`, "\r", `\t`, "\t", `\"`, `"`, `\$`, `$`, `\\`, `\`)
)

// parseEnv quotes nothing of a line in its errors, since that may be a secret.
func parseEnv(text string) (map[string]string, error) {
	env := make(map[string]string)
	rest := text
	for rest != "" {
		if skipped := blankLine.FindString(rest); skipped != "" {
			rest = rest[len(skipped):]
			continue
		}
		name, value, after, err := cutAssignment(rest)
		if err != nil {
			line := strings.Count(text[:len(text)-len(rest)], "\n") + 1
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
		env[name] = value
		rest = after
	}
	return env, nil
}

func cutAssignment(text string) (name, value, rest string, err error) {
	found := assignment.FindStringSubmatch(text)
	if found == nil {
		return "", "", "", errors.New("it is not NAME=VALUE")
	}
	value, rest, err = cutValue(found[2], text[len(found[0]):])
	return found[1], value, rest, err
}

// cutValue takes the value at the beginning of text. space is what stood between the equals sign and text.
func cutValue(space, text string) (value, rest string, err error) {
	var quoted string
	switch {
	case strings.HasPrefix(text, `'`):
		quoted = singleQuoted.FindString(text)
	case strings.HasPrefix(text, `"`):
		quoted = doubleQuoted.FindString(text)
	default:
		value, rest = cutBare(space + text)
		return value, rest, nil
	}
	if quoted == "" {
		return "", "", errors.New("its quote is never closed")
	}
	rest = text[len(quoted):]
	if !blankLine.MatchString(rest) {
		return "", "", errors.New("there is text after its closing quote")
	}
	value = quoted[1 : len(quoted)-1]
	if quoted[0] == '"' {
		value = unescape.Replace(value)
	}
	return value, rest, nil
}

// cutBare takes a value up to a comment, or to the end of a line that no backslash continues.
func cutBare(text string) (value, rest string) {
	var joined strings.Builder
	for {
		line, after, _ := strings.Cut(text, "\n")
		line = comment.ReplaceAllString(line, " ")
		line, isContinued := strings.CutSuffix(line, `\`)
		joined.WriteString(line)
		if !isContinued {
			return strings.Trim(joined.String(), " \t"), after
		}
		text = after
	}
}
