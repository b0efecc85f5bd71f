package template

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"ramet/internal/image/build/frontend"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/lazyregexp"
)

// Step is a Dockerfile's instruction as data. It has one of Run, Copy, Env, WorkDir and User.
type Step struct {
	Run string
	// Copy has paths in the build's context, which are copied to To.
	Copy []string
	To   string
	// Upload replaces the context. Owner and Mode are as --chown and --chmod.
	Upload, Owner, Mode string
	Env                 map[string]string
	WorkDir, User       string
}

// dockerfileOf writes steps as a Dockerfile. Their text is quoted, so that only its $VARIABLES have a meaning there.
func dockerfileOf(from string, steps []Step) (string, error) {
	lines := []string{"FROM " + quote(from)}
	for i, step := range steps {
		own, err := step.lines()
		if err != nil {
			return "", err
		}
		isHalfACopy := (step.Copy == nil) != (step.To == "")
		if len(own) != 1 || isHalfACopy {
			return "", errdefs.Field("steps", "step %d must have one of run, copy with to, env, workdir and user", i+1)
		}
		lines = append(lines, own[0])
	}
	for _, line := range lines {
		if strings.ContainsAny(line, "\r\n") {
			return "", errdefs.Field("steps", "%.100q has a line break, which only run may", line)
		}
	}
	return strings.Join(lines, "\n"), nil
}

// lines returns an instruction for each field that is set.
func (s Step) lines() ([]string, error) {
	var lines []string
	if s.Run != "" {
		lines = append(lines, "RUN "+jsonList("/bin/sh", "-c", s.Run))
	}
	if s.Copy != nil && s.To != "" {
		line, err := s.copyLine()
		if err != nil {
			return nil, err
		}
		lines = append(lines, line)
	}
	if len(s.Env) > 0 {
		line, err := s.envLine()
		if err != nil {
			return nil, err
		}
		lines = append(lines, line)
	}
	if s.WorkDir != "" {
		lines = append(lines, "WORKDIR "+quote(s.WorkDir))
	}
	if s.User != "" {
		lines = append(lines, "USER "+quote(s.User))
	}
	return lines, nil
}

// validFlagValue matches what needs no quoting, since a flag cannot be quoted.
var validFlagValue = lazyregexp.New(`^[A-Za-z0-9_.:${}=,+-]{0,200}$`)

func (s Step) copyLine() (string, error) {
	flags := []struct{ prefix, value string }{
		{"--from=" + frontend.UploadPrefix, s.Upload},
		{"--chown=", s.Owner},
		{"--chmod=", symbolicMode(s.Mode)},
	}
	line := "COPY "
	for _, flag := range flags {
		if !validFlagValue.MatchString(flag.value) {
			return "", errdefs.Field("steps", "%.100q is not an owner, a mode or the name of an upload", flag.value)
		}
		if flag.value != "" {
			line += flag.prefix + flag.value + " "
		}
	}
	var paths []string
	for _, source := range s.Copy {
		paths = append(paths, quote(source))
	}
	paths = append(paths, quote(s.To))
	return line + jsonList(paths...), nil
}

// symbolicMode rewrites an octal mode, which BuildKit would also give to the directories that it makes for the files.
func symbolicMode(mode string) string {
	bits, err := strconv.ParseUint(mode, 8, 12)
	if err != nil {
		return mode
	}
	symbolic := "a="
	clauses := []string{"u+s", "g+s", "+t", "u+r", "u+w", "u+x", "g+r", "g+w", "g+x", "o+r", "o+w", "o+x"}
	for i, clause := range clauses {
		if bits&(0o4000>>i) != 0 {
			symbolic += "," + clause
		}
	}
	return symbolic
}

func (s Step) envLine() (string, error) {
	line := "ENV"
	for _, name := range slices.Sorted(maps.Keys(s.Env)) {
		if name == "" || strings.ContainsAny(name, "= \t\"'\\") {
			return "", errdefs.Field("steps", "%.100q is not the name of a variable", name)
		}
		line += " " + name + "=" + quote(s.Env[name])
	}
	return line, nil
}

var quoteEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

func quote(text string) string { return `"` + quoteEscaper.Replace(text) + `"` }

func jsonList(words ...string) string {
	encoded, _ := json.Marshal(words) // Strings always encode.
	return string(encoded)
}
