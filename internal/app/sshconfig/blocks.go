package sshconfig

import (
	"slices"
	"strings"
	"unicode"
)

// block is a Host or a Match line, with the comments just before it and the settings after it.
// The lines before the first such line are a block without an opening.
type block struct {
	opening string
	lines   []string
}

func blocksOf(text string) []block {
	blocks := []block{{}}
	for line := range strings.Lines(text) {
		line = strings.TrimSuffix(line, "\n") + "\n"
		last := &blocks[len(blocks)-1]
		if keyword, _ := fieldsOf(line); keyword != "host" && keyword != "match" {
			last.lines = append(last.lines, line)
			continue
		}
		end := len(last.lines)
		for end > 0 && strings.HasPrefix(last.lines[end-1], "#") {
			end--
		}
		next := block{opening: line, lines: append(slices.Clone(last.lines[end:]), line)}
		last.lines = last.lines[:end]
		blocks = append(blocks, next)
	}
	return blocks
}

// fieldsOf returns a line's keyword in lower case, and its arguments. A comment has neither.
func fieldsOf(line string) (keyword string, arguments []string) {
	fields := strings.FieldsFunc(line, func(r rune) bool { return unicode.IsSpace(r) || r == '=' || r == '"' })
	if comment := slices.IndexFunc(fields, func(field string) bool { return field[0] == '#' }); comment >= 0 {
		fields = fields[:comment]
	}
	if len(fields) == 0 {
		return "", nil
	}
	return strings.ToLower(fields[0]), fields[1:]
}

func (b block) String() string { return strings.Join(b.lines, "") }

func (b block) hasSettings() bool {
	return slices.ContainsFunc(b.lines, func(line string) bool {
		keyword, _ := fieldsOf(line)
		return keyword != ""
	})
}

func (b block) isOurs() bool {
	isGenerated := func(line string) bool { return strings.HasPrefix(line, marker) || isOurProxy(line) }
	return strings.TrimSpace(b.opening) == hostLine && slices.ContainsFunc(b.lines, isGenerated)
}

func (b block) namesOnlySandboxes() bool {
	keyword, patterns := fieldsOf(b.opening)
	isWider := func(pattern string) bool { return pattern[0] != '!' && !strings.HasSuffix(pattern, Suffix) }
	return keyword == "host" && !slices.ContainsFunc(patterns, isWider)
}
