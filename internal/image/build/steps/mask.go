package steps

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	mask = "****"
	// minLineBytes keeps the short lines of a secret that has several, such as a closing brace, from being masked everywhere.
	minLineBytes = 8
	// A long line is masked in pieces of pieceBytes, the last of which takes the rest. That bounds the work for each byte of output.
	pieceBytes = 64
	// maxHeldBytes is how much of an unfinished line a stream holds back.
	maxHeldBytes = 4 << 10
)

// masker hides a build's secrets in its steps' output. It knows them only as they were given, and not in any encoding.
type masker struct {
	// replacer is nil if there is nothing to hide.
	replacer *strings.Replacer
}

func newMasker(secrets []string) *masker {
	var pieces []string
	for _, secret := range secrets {
		pieces = append(pieces, piecesOf(secret)...)
	}
	if pieces == nil {
		return &masker{}
	}
	// Of two that match at one place, a replacer takes the first.
	slices.SortFunc(pieces, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, piece := range pieces {
		pairs = append(pairs, piece, mask)
	}
	return &masker{replacer: strings.NewReplacer(pairs...)}
}

const lineEnds = "\r\n"

// piecesOf returns texts that each lie within one line.
func piecesOf(secret string) (pieces []string) {
	lines := strings.FieldsFunc(strings.TrimSpace(secret), func(r rune) bool { return strings.ContainsRune(lineEnds, r) })
	for _, line := range lines {
		line = strings.TrimSpace(line)
		if len(lines) > 1 && len(line) < minLineBytes {
			continue
		}
		for len(line) >= 2*pieceBytes {
			pieces = append(pieces, line[:pieceBytes])
			line = line[pieceBytes:]
		}
		pieces = append(pieces, line)
	}
	return pieces
}

// maskedStream masks one step's output, which may be cut anywhere.
type maskedStream struct {
	*masker
	next func(text string)
	held string
}

func (m *masker) newStream(next func(text string)) *maskedStream {
	return &maskedStream{masker: m, next: next}
}

func (s *maskedStream) add(text string) {
	if s.replacer == nil {
		s.next(text)
		return
	}
	s.held += text
	if whole := strings.LastIndexAny(s.held, lineEnds) + 1; whole > 0 {
		s.next(s.replacer.Replace(s.held[:whole]))
		s.held = s.held[whole:]
	}
	if len(s.held) > maxHeldBytes {
		s.shortenHeld()
	}
}

// shortenHeld passes on all but the end of a long line. That end is long enough for any piece that has begun.
func (s *maskedStream) shortenHeld() {
	masked := s.replacer.Replace(s.held)
	cut := max(0, len(masked)-2*pieceBytes)
	for back := 0; back < utf8.UTFMax && cut > 0 && !utf8.RuneStart(masked[cut]); back++ {
		cut--
	}
	s.next(masked[:cut])
	s.held = masked[cut:]
}

func (s *maskedStream) flush() {
	if s.held != "" {
		s.next(s.replacer.Replace(s.held))
		s.held = ""
	}
}
