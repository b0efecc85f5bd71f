package fsdiff

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"
	"golang.org/x/sys/unix"
)

// Omission is why a file's data has no patch.
type Omission string

// The reasons.
const (
	Binary   Omission = "binary"
	TooLarge Omission = "too_large"
)

// Patch returns a unified diff of up to room bytes, or says why there is none. What is no regular file counts as missing.
func (c Change) Patch(room int) (string, Omission, error) {
	oldFile := regularOrNil(c.Old)
	newFile := regularOrNil(c.New)
	for _, file := range []*Node{oldFile, newFile} {
		if file != nil && file.Size > int64(min(MaxText, room)) {
			return "", TooLarge, nil
		}
	}
	before, oldIsText, err := oldFile.text()
	if err != nil {
		return "", Binary, err
	}
	after, newIsText, err := newFile.text()
	if err != nil || !oldIsText || !newIsText {
		return "", Binary, err
	}
	oldLabel := label(oldFile, "a"+c.Path)
	newLabel := label(newFile, "b"+c.Path)
	patch, err := udiff.ToUnified(oldLabel, newLabel, before, lineEdits(before, after), udiff.DefaultContextLines)
	if len(patch) > room {
		return "", TooLarge, err
	}
	return patch, "", err
}

func regularOrNil(node *Node) *Node {
	if node.Type() != unix.S_IFREG {
		return nil
	}
	return node
}

// label names one side of a patch. It quotes an unusual name, since a line break would forge a line of the patch.
func label(file *Node, name string) string {
	if file == nil {
		return "/dev/null"
	}
	if strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) || r == '"' || r == utf8.RuneError }) {
		return strconv.Quote(name)
	}
	return name
}
