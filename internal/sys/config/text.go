package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxFileBytes is the largest file that is read.
const MaxFileBytes = 1 << 20

// ReadText returns a text file as UTF-8 with plain line feeds, whichever editor has saved it.
func ReadText(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, MaxFileBytes+1))
	if err != nil {
		return "", err
	}
	text, err := decode(content)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return text, nil
}

// decode undoes what editors add: CRLF, a byte order mark, and the UTF-16 that one may announce.
func decode(content []byte) (string, error) {
	if len(content) > MaxFileBytes {
		return "", fmt.Errorf("it is larger than %d bytes", MaxFileBytes)
	}
	// With its mark still on, bad UTF-8 would be replaced and not refused.
	content = bytes.TrimPrefix(content, []byte("\ufeff"))
	content, _, err := transform.Bytes(unicode.BOMOverride(encoding.Nop.NewDecoder()), content)
	if err != nil || !utf8.Valid(content) || bytes.Contains(content, []byte{0}) {
		return "", errors.New("it is not text; save it as UTF-8")
	}
	return strings.ReplaceAll(string(content), "\r\n", "\n"), nil
}
