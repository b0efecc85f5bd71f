package template

import (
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

// recipe is a parsed Dockerfile. A build expands its commands in place, so each build parses its own.
type recipe struct {
	stages    []instructions.Stage
	arguments []instructions.ArgCommand
	lexer     *shell.Lex
}

func parseDockerfile(text string) (*recipe, error) {
	if len(text) > MaxDockerfileBytes {
		return nil, errdefs.Field("dockerfile", "takes %d bytes, and the limit is %d", len(text), MaxDockerfileBytes)
	}
	text = strings.ReplaceAll(text, "\r\n", "\n") // The parser would keep the carriage returns in a here-document.
	parsed, err := parser.Parse(strings.NewReader(text))
	if err != nil {
		return nil, errdefs.Field("dockerfile", "%.500s", err)
	}
	if len(parsed.AST.Children) > MaxInstructions {
		return nil, errdefs.Field("dockerfile", "has more than %d instructions", MaxInstructions)
	}
	stages, arguments, err := instructions.Parse(parsed.AST, nil)
	if err != nil {
		return nil, errdefs.Field("dockerfile", "%.500s", err)
	}
	if len(stages) == 0 {
		return nil, errdefs.Field("dockerfile", "has no FROM")
	}
	for _, line := range parsed.AST.Children {
		if what := unsupportedPart(line); what != "" {
			return nil, errdefs.Field("dockerfile", "line %d: %.200s is not supported", line.StartLine, what)
		}
	}
	return &recipe{stages: stages, arguments: arguments, lexer: shell.NewLex(parsed.EscapeToken)}, nil
}

// supportedFlags has each instruction that is supported, with its flags.
var supportedFlags = map[string][]string{
	"FROM":    {"--platform"},
	"RUN":     nil,
	"COPY":    {"--from", "--chown", "--chmod", "--link"},
	"ADD":     {"--chown", "--chmod", "--link"},
	"ENV":     nil,
	"ARG":     nil,
	"WORKDIR": nil,
	"USER":    nil,
	"SHELL":   nil,

	// These have no effect on a sandbox.
	"CMD":         nil,
	"ENTRYPOINT":  nil,
	"EXPOSE":      nil,
	"LABEL":       nil,
	"MAINTAINER":  nil,
	"VOLUME":      nil,
	"STOPSIGNAL":  nil,
	"HEALTHCHECK": {"--interval", "--timeout", "--start-period", "--start-interval", "--retries"},
}

// unsupportedPart describes what a build cannot do of a line, if anything.
func unsupportedPart(line *parser.Node) string {
	instruction := strings.ToUpper(line.Value)
	flags, isSupported := supportedFlags[instruction]
	if !isSupported {
		return instruction
	}
	for _, flag := range line.Flags {
		flagName, _, _ := strings.Cut(flag, "=")
		if !slices.Contains(flags, flagName) {
			return instruction + " " + flagName
		}
	}
	if instruction == "ADD" && hasURL(line) {
		return "ADD of a URL"
	}
	return ""
}

func hasURL(line *parser.Node) bool {
	for word := line.Next; word != nil; word = word.Next {
		if strings.Contains(word.Value, "://") || strings.HasPrefix(word.Value, "git@") {
			return true
		}
	}
	return false
}
