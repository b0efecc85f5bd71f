package frontend

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"ramet/internal/sys/errdefs"
)

// ownPrefixes begin the names that BuildKit would refuse, or take for those of images on Docker Hub.
var ownPrefixes = []string{TemplatePrefix, UploadPrefix, "oci:/", "oci:.", "docker-archive:"}

// imagePrefix begins an image among the named contexts and among the sources of a graph.
const imagePrefix = "docker-image://"

var contextPrefixes = []string{imagePrefix, TemplatePrefix, "https://", "http://", "git://", "git@"}

func hasAnyPrefix(text string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}

// aliases has the names that only Ramet knows, by the references that stand for them while BuildKit reads a Dockerfile.
type aliases map[string]string

// of returns a name as it is if BuildKit understands it.
func (a aliases) of(name string) string {
	if !hasAnyPrefix(name, ownPrefixes) {
		return name
	}
	alias := fmt.Sprintf("ramet.invalid/name:%x", sha256.Sum256([]byte(name)))
	a[alias] = name
	return alias
}

var aliasPattern = regexp.MustCompile(`ramet\.invalid/name:[0-9a-f]{64}`)

// undo puts the names back into a text.
func (a aliases) undo(text string) string {
	return aliasPattern.ReplaceAllStringFunc(text, func(alias string) string {
		if name, found := a[alias]; found {
			return name
		}
		return alias
	})
}

// inDockerfile returns a Dockerfile's text with aliases, and with each instruction on the line that it had.
func (a aliases) inDockerfile(file *dockerfile, baseNames []string) string {
	lines := strings.Split(file.text, "\n")
	stage := 0
	for _, node := range file.syntax.AST.Children {
		own := lines[node.StartLine-1 : node.EndLine]
		if !isInstruction(node, "FROM") {
			copy(own, strings.Split(a.inFlags(node, strings.Join(own, "\n")), "\n"))
			continue
		}
		name := baseNames[stage]
		stage++
		if alias := a.of(name); alias != name {
			clear(own)
			own[0] = fromLine(node, alias)
		}
	}
	return strings.Join(lines, "\n")
}

func isInstruction(node *parser.Node, name string) bool { return strings.EqualFold(node.Value, name) }

// fromLine writes a FROM again with another image.
func fromLine(node *parser.Node, image string) string {
	words := slices.Concat([]string{node.Value}, node.Flags, []string{image})
	for word := node.Next.Next; word != nil; word = word.Next {
		words = append(words, word.Value)
	}
	return strings.Join(words, " ")
}

// fromOption matches COPY's --from, and the option of that name in RUN's --mount.
var fromOption = regexp.MustCompile(`(?i)(?:^--|[=,])from=([^,]+)`)

// inFlags returns an instruction's text with aliases in its flags.
func (a aliases) inFlags(node *parser.Node, text string) string {
	if isInstruction(node, "ONBUILD") && node.Next != nil && len(node.Next.Children) == 1 {
		node = node.Next.Children[0]
	}
	for _, flag := range node.Flags {
		if match := fromOption.FindStringSubmatch(flag); match != nil {
			text = strings.Replace(text, match[1], a.of(match[1]), 1)
		}
	}
	return text
}

// inTrigger is inFlags for an ONBUILD instruction that a template has kept.
func (a aliases) inTrigger(trigger string) string {
	syntax, err := parser.Parse(strings.NewReader(trigger))
	if err != nil || len(syntax.AST.Children) != 1 {
		return trigger // BuildKit says what is wrong with it.
	}
	return a.inFlags(syntax.AST.Children[0], trigger)
}

// baseNamesOf returns what each FROM names. It leaves the errors to BuildKit, which expands the same words again.
func baseNamesOf(file *dockerfile, given map[string]string) []string {
	lexer := shell.NewLex(file.syntax.EscapeToken)
	known := make(variables)
	for _, prefix := range []string{"BUILD", "TARGET"} {
		known[prefix+"OS"] = "linux"
		known[prefix+"ARCH"] = runtime.GOARCH
		known[prefix+"PLATFORM"] = "linux/" + runtime.GOARCH
	}
	for name, value := range given {
		if _, isPredefined := known[name]; isPredefined {
			known[name] = value
		}
	}
	for _, command := range file.arguments {
		for _, argument := range command.Args {
			if value, isGiven := given[argument.Key]; isGiven {
				known[argument.Key] = value
			} else if argument.Value != nil {
				known[argument.Key], _, _ = lexer.ProcessWord(*argument.Value, known)
			}
		}
	}
	var names []string
	for _, stage := range file.stages {
		name, _, _ := lexer.ProcessWord(stage.BaseName, known)
		names = append(names, name)
	}
	return names
}

func checkContexts(contexts map[string]string) error {
	if len(contexts) > MaxContexts {
		return errdefs.Field("named_contexts", "are at most %d", MaxContexts)
	}
	for name, source := range contexts {
		if _, err := (aliases{}).contextName(name); err != nil {
			return errdefs.Field("named_contexts", "%.200q is not the name of a stage or an image", name)
		}
		if !hasAnyPrefix(source, contextPrefixes) {
			return errdefs.Field("named_contexts", "%.200q is not %sREFERENCE, %sNAME or a URL", source, imagePrefix, TemplatePrefix)
		}
	}
	return nil
}

// contextName returns the form under which BuildKit looks for a named context.
func (a aliases) contextName(name string) (string, error) {
	named, err := reference.ParseNormalizedNamed(a.of(name))
	if err != nil {
		return "", err
	}
	return strings.TrimSuffix(reference.FamiliarString(named), ":latest"), nil
}

func (a aliases) contextSource(source string) string {
	name, isImage := strings.CutPrefix(source, imagePrefix)
	if isImage || strings.HasPrefix(source, TemplatePrefix) {
		return imagePrefix + a.of(name)
	}
	return source
}

// variables implements shell.EnvGetter.
type variables map[string]string

func (v variables) Get(name string) (string, bool) {
	value, found := v[name]
	return value, found
}

func (v variables) Keys() []string { return slices.Collect(maps.Keys(v)) }
