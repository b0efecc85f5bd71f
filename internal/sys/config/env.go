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
	nothing    = regexp.MustCompile(`^[ \t]*(?:#.*)?(?:\n|$)`)
	assignment = regexp.MustCompile(`^[ \t]*(?:export[ \t]+)?([A-Za-z_][A-Za-z0-9_.-]*)[ \t]*=([ \t]*)`)
	comment    = regexp.MustCompile(`[ \t]#.*`)

	singleQuoted = regexp.MustCompile(`^'[^']*'`)
	doubleQuoted = regexp.MustCompile(`^"(?s:[^"\\]|\\.)*"`)
	unescape     = strings.NewReplacer("\\\n", "", `\n`, "\n", `\r`, "\r", `\t`, "\t", `\"`, `"`, `\$`, `$`, `\\`, `\`)
)

// parseEnv quotes nothing of a line in its errors, since that may be a secret.
func parseEnv(text string) (map[string]string, error) {
	env := make(map[string]string)
	for rest := text; rest != ""; {
		if skipped := nothing.FindString(rest); skipped != "" {
			rest = rest[len(skipped):]
			continue
		}
		at, err := len(text)-len(rest), errors.New("it is not NAME=VALUE")
		if found := assignment.FindStringSubmatch(rest); found != nil {
			env[found[1]], rest, err = cutValue(found[2], rest[len(found[0]):])
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", strings.Count(text[:at], "\n")+1, err)
		}
	}
	return env, nil
}

func cutValue(space, text string) (value, rest string, err error) {
	var quoted string
	switch {
	case strings.HasPrefix(text, `'`):
		quoted = singleQuoted.FindString(text)
		value = strings.Trim(quoted, `'`)
	case strings.HasPrefix(text, `"`):
		if quoted = doubleQuoted.FindString(text); quoted != "" {
			value = unescape.Replace(quoted[1 : len(quoted)-1])
		}
	default:
		value, rest = cutBare(space, text)
		return value, rest, nil
	}
	if rest = text[len(quoted):]; quoted == "" {
		return "", "", errors.New("its quote is never closed")
	} else if !nothing.MatchString(rest) {
		return "", "", errors.New("there is text after its closing quote")
	}
	return value, rest, nil
}

// cutBare takes a value up to a comment or the end of a line that no backslash continues.
func cutBare(space, text string) (value, rest string) {
	var lines []string
	for more := true; more; space = "" {
		var line string
		line, text, _ = strings.Cut(text, "\n")
		line, more = strings.CutSuffix(comment.ReplaceAllString(space+line, " "), `\`)
		lines = append(lines, line)
	}
	return strings.Trim(strings.Join(lines, ""), " \t"), text
}
