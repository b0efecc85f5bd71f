package frontend

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"ramet/internal/sys/errdefs"
)

// dockerfile is a Dockerfile that has been parsed, and in which nothing has been expanded.
type dockerfile struct {
	text      string
	syntax    *parser.Result
	stages    []instructions.Stage
	arguments []instructions.ArgCommand
}

// check finds the faults of a request that show without expanding anything.
func (r Request) check() error {
	if _, err := parse(r.Dockerfile); err != nil {
		return err
	}
	if err := r.checkSyntax(); err != nil {
		return err
	}
	return checkContexts(r.Contexts)
}

func parse(text string) (_ *dockerfile, err error) {
	defer refusePanic(&err)
	if len(text) > MaxDockerfileBytes {
		return nil, errdefs.Field("dockerfile", "takes %d bytes, and the limit is %d", len(text), MaxDockerfileBytes)
	}
	if strings.Contains(text, "\x00") {
		return nil, errdefs.Field("dockerfile", "has NUL bytes; if it is in UTF-16, send it as UTF-8")
	}
	if !strings.Contains(text, "\n") && strings.Contains(strings.TrimSpace(text), "\r") {
		return nil, errdefs.Field("dockerfile", "ends its lines with carriage returns alone; save it with line feeds")
	}
	text = strings.TrimPrefix(text, "\ufeff")
	text = strings.ReplaceAll(text, "\r\n", "\n") // The parser would keep the carriage returns in a here-document.
	syntax, err := parser.Parse(strings.NewReader(text))
	if err != nil {
		return nil, invalid(err)
	}
	if len(syntax.AST.Children) > MaxInstructions {
		return nil, errdefs.Field("dockerfile", "has more than %d instructions", MaxInstructions)
	}
	stages, arguments, err := instructions.Parse(syntax.AST, nil)
	if err != nil {
		return nil, invalid(err)
	}
	if len(stages) == 0 {
		return nil, errdefs.Field("dockerfile", "has no FROM")
	}
	return &dockerfile{text: text, syntax: syntax, stages: stages, arguments: arguments}, nil
}

func refusePanic(err *error) {
	if cause := recover(); cause != nil {
		*err = errdefs.Field("dockerfile", "BuildKit's front end has failed on it: %.300s", fmt.Sprint(cause))
	}
}

var parseErrorPrefix = regexp.MustCompile(`^dockerfile parse error on line \d+: `)

// invalid describes an error of BuildKit's, with its line if it has one.
func invalid(err error) error {
	message := parseErrorPrefix.ReplaceAllString(err.Error(), "")
	located, isLocated := errors.AsType[*parser.LocationError](err)
	if !isLocated || len(located.Locations) == 0 || lineOf(located.Locations[0]) == 0 {
		return errdefs.Field("dockerfile", "%.500s", message)
	}
	return errdefs.Field("dockerfile", "line %d: %.500s", lineOf(located.Locations[0]), message)
}

func lineOf(location []parser.Range) int {
	if len(location) == 0 {
		return 0
	}
	return location[0].Start.Line
}

// officialSyntax matches the releases of the front end that this package has, from any registry.
var officialSyntax = regexp.MustCompile(`^(\S+/)?docker/dockerfile(-upstream)?([:@]\S+)?$`)

// checkSyntax refuses a file that is written for another front end, since it may mean anything.
func (r Request) checkSyntax() error {
	directive, _, _, _ := parser.DetectSyntax([]byte(strings.ReplaceAll(r.Dockerfile, "\r\n", "\n")))
	name := cmp.Or(r.Arguments["BUILDKIT_SYNTAX"], directive)
	if name == "" || officialSyntax.MatchString(name) {
		return nil
	}
	return errdefs.Field("dockerfile", "its syntax is %.200s, and only docker/dockerfile is supported", name)
}
