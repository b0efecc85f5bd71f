package template

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"ramet/internal/sys/errdefs"
)

// Limits on a Dockerfile.
const (
	MaxDockerfileBytes = 1 << 20
	MaxInstructions    = 1000
)

// Step is a Dockerfile's instruction as data. It has one of Run, Copy, Env, WorkDir and User.
type Step struct {
	Run string
	// Copy are paths in the context, for To.
	Copy []string
	To   string
	// Upload replaces the context. Owner and Mode are as --chown and --chmod.
	Upload, Owner, Mode string
	Env                 map[string]string
	WorkDir, User       string
}

// recipe is a parsed Dockerfile. Building it expands its commands in place.
type recipe struct {
	stages    []instructions.Stage
	arguments []instructions.ArgCommand
	lexer     *shell.Lex
}

func parseDockerfile(text string) (*recipe, error) {
	if len(text) > MaxDockerfileBytes {
		return nil, errdefs.Field("dockerfile", "takes %d bytes, and the limit is %d", len(text), MaxDockerfileBytes)
	}
	// The parser would keep the carriage returns in a here-document.
	parsed, err := parser.Parse(strings.NewReader(strings.ReplaceAll(text, "\r\n", "\n")))
	if err != nil {
		return nil, errdefs.Field("dockerfile", "%.500s", err)
	} else if len(parsed.AST.Children) > MaxInstructions {
		return nil, errdefs.Field("dockerfile", "has more than %d instructions", MaxInstructions)
	}
	r := &recipe{lexer: shell.NewLex(parsed.EscapeToken)}
	if r.stages, r.arguments, err = instructions.Parse(parsed.AST, nil); err != nil {
		return nil, errdefs.Field("dockerfile", "%.500s", err)
	} else if len(r.stages) == 0 {
		return nil, errdefs.Field("dockerfile", "has no FROM")
	}
	for _, line := range parsed.AST.Children {
		if what := unsupported(line); what != "" {
			return nil, errdefs.Field("dockerfile", "line %d: %.200s is not supported", line.StartLine, what)
		}
	}
	return r, nil
}

// knownFlags has each instruction that is supported. Some have no effect on a sandbox.
var knownFlags = map[string][]string{
	"FROM": {"--platform"}, "RUN": nil, "COPY": {"--from", "--chown", "--chmod", "--link"}, "ADD": {"--chown", "--chmod", "--link"},
	"ENV": nil, "ARG": nil, "WORKDIR": nil, "USER": nil, "SHELL": nil,
	"CMD": nil, "ENTRYPOINT": nil, "EXPOSE": nil, "LABEL": nil, "MAINTAINER": nil, "VOLUME": nil, "STOPSIGNAL": nil,
	"HEALTHCHECK": {"--interval", "--timeout", "--start-period", "--start-interval", "--retries"},
}

func unsupported(line *parser.Node) string {
	name := strings.ToUpper(line.Value)
	flags, known := knownFlags[name]
	if !known {
		return name
	}
	for _, flag := range line.Flags {
		if flag, _, _ = strings.Cut(flag, "="); !slices.Contains(flags, flag) {
			return name + " " + flag
		}
	}
	for word := line.Next; name == "ADD" && word != nil; word = word.Next {
		if strings.Contains(word.Value, "://") || strings.HasPrefix(word.Value, "git@") {
			return "ADD of a URL"
		}
	}
	return ""
}

var plainWord = regexp.MustCompile(`^[A-Za-z0-9_.:${}-]{0,200}$`)

// dockerfileOf writes steps as a Dockerfile, in which their text stays text but for $VARIABLES.
func dockerfileOf(from string, steps []Step) (string, error) {
	quoted := strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	list := func(words ...string) string {
		encoded, _ := json.Marshal(words) // Strings always encode.
		return string(encoded)
	}
	word := func(text string) string { return `"` + quoted.Replace(text) + `"` }
	lines := []string{"FROM " + word(from)}
	for i, s := range steps {
		var made []string
		if s.Run != "" {
			made = append(made, "RUN "+list("/bin/sh", "-c", s.Run))
		}
		if s.Copy != nil && s.To != "" {
			var words []string
			for _, path := range append(slices.Clone(s.Copy), s.To) {
				words = append(words, word(path))
			}
			line := "COPY "
			for _, flag := range [][2]string{{"--from=" + uploadPrefix, s.Upload}, {"--chown=", s.Owner}, {"--chmod=", s.Mode}} {
				if !plainWord.MatchString(flag[1]) {
					return "", errdefs.Field("steps", "%.100q is not an owner, a mode or the name of an upload", flag[1])
				} else if flag[1] != "" {
					line += flag[0] + flag[1] + " "
				}
			}
			made = append(made, line+list(words...))
		}
		if len(s.Env) > 0 {
			line := "ENV"
			for _, name := range slices.Sorted(maps.Keys(s.Env)) {
				if name == "" || strings.ContainsAny(name, "= \t\"'\\") {
					return "", errdefs.Field("steps", "%.100q is not the name of a variable", name)
				}
				line += " " + name + "=" + word(s.Env[name])
			}
			made = append(made, line)
		}
		for instruction, value := range map[string]string{"WORKDIR ": s.WorkDir, "USER ": s.User} {
			if value != "" {
				made = append(made, instruction+word(value))
			}
		}
		if len(made) != 1 || (s.Copy == nil) != (s.To == "") {
			return "", errdefs.Field("steps", "step %d must have one of run, copy with to, env, workdir and user", i+1)
		}
		lines = append(lines, made[0])
	}
	if i := slices.IndexFunc(lines, func(line string) bool { return strings.ContainsAny(line, "\r\n") }); i >= 0 {
		return "", errdefs.Field("steps", "%.100q has a line break, which only run may", lines[i])
	}
	return strings.Join(lines, "\n"), nil
}
