package session

import (
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"ramet/internal/guest/client"
)

func TestRejoiningChangesNoByte(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.OneOf(rapid.String(), rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) })).Draw(t, "text")
		output, got := &Output{WholeCharacters: true}, ""
		for offset := 0; offset < len(text); {
			end := rapid.IntRange(offset+1, min(offset+5, len(text))).Draw(t, "cut")
			chunk := output.rejoin(client.Chunk{Offset: int64(offset), Data: []byte(text[offset:end])})
			if chunk.Offset != int64(len(got)) || (utf8.ValidString(text) && !utf8.Valid(chunk.Data)) {
				t.Fatalf("%q at %d", chunk.Data, chunk.Offset)
			}
			got, offset = got+string(chunk.Data), end
		}
		if held := string(output.heldBack[0].Data); got+held != text || len(held) >= utf8.UTFMax {
			t.Fatalf("%q and %q", got, held)
		}
	})
}
