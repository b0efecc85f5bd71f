package podflare

import (
	"io"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestLinesDoNotDependOnChunks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		chunks := rapid.SliceOf(rapid.StringOf(rapid.RuneFrom([]rune("a\n")))).Draw(t, "chunks")
		var lines []string
		l := &lineEvents{send: func(e event) error {
			lines = append(lines, e.Data.(string))
			return nil
		}}
		for _, chunk := range chunks {
			l.print("stdout", chunk)
		}
		if err := l.finish(io.EOF, nil, nil); err != nil || strings.Join(lines, "\n") != strings.TrimSuffix(strings.Join(chunks, ""), "\n") {
			t.Fatal(lines, err)
		}
	})
}
