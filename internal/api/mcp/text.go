package mcp

import (
	"bytes"
	"errors"
	"fmt"
	"unicode/utf8"
)

const (
	// pageBytes is the most of a sandbox's text in one answer. It is well within what clients take.
	pageBytes = 20000
	// nearby is how far a cut moves to fall between lines.
	nearby = 500
)

var errNegativeOffset = errors.New("offset: must not be negative")

// quote adds a sandbox's bytes as text.
func (a *answer) quote(data []byte) {
	if len(data) > 0 {
		a.line("%s", bytes.ToValidUTF8(data, []byte("\uFFFD")))
	}
	if !utf8.Valid(data) {
		a.note("Bytes that are not UTF-8 are shown as \uFFFD.")
	}
}

// page quotes the beginning of data, which lies at an offset of something longer, and says how to go on.
func (a *answer) page(data []byte, offset int64) {
	if len(data) <= pageBytes {
		a.quote(data)
		return
	}
	data = cutEnd(data[:pageBytes])
	a.quote(data)
	a.noteMore(offset + int64(len(data)))
}

func (a *answer) noteMore(offset int64) {
	a.note("There is more. Repeat this call with offset %d.", offset)
}

// pageOf is page for a text that is at hand whole.
func (a *answer) pageOf(whole []byte, offset int64) error {
	if offset < 0 {
		return errNegativeOffset
	}
	if offset > 0 && offset >= int64(len(whole)) {
		return fmt.Errorf("offset: there are only %d bytes", len(whole))
	}
	a.page(whole[offset:], offset)
	return nil
}

// cutEnd drops an unfinished line if that is short, and otherwise an unfinished character.
func cutEnd(data []byte) []byte {
	if i := bytes.LastIndexByte(data, '\n'); i >= 0 && len(data)-i <= nearby {
		return data[:i+1]
	}
	for i := len(data) - 1; i >= max(0, len(data)-utf8.UTFMax); i-- {
		if utf8.RuneStart(data[i]) && !utf8.FullRune(data[i:]) {
			return data[:i]
		}
	}
	return data
}

// cutStart does the same at the beginning.
func cutStart(data []byte) []byte {
	if i := bytes.IndexByte(data, '\n'); i >= 0 && i < nearby {
		return data[i+1:]
	}
	for i := range min(len(data), utf8.UTFMax) {
		if utf8.RuneStart(data[i]) {
			return data[i:]
		}
	}
	return data
}

func withDetail(text, detail string) string {
	if detail == "" {
		return text
	}
	return text + ": " + detail
}
