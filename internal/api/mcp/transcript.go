package mcp

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	"ramet/internal/project/fairshare"
	ramet "ramet/sdk/go"
)

const (
	// outputDir holds, in the sandbox, what did not fit in an answer. There the model can also search it.
	outputDir      = "/tmp/ramet-output"
	maxSavedOutput = 16 << 20
)

// transcript gathers the output of a command or a cell: its beginning, as far as that may be saved, and its end.
type transcript struct {
	// stem begins the names of its files.
	stem       string
	head, tail []byte
	size       int64
	// memory counts the head beyond its first page.
	memory   *fairshare.Hold
	reserved int
}

func newTranscript(a *answer) *transcript {
	return &transcript{memory: a.memory, stem: outputDir + "/" + strings.ToLower(rand.Text()[:8])}
}

func (t *transcript) Write(data []byte) (int, error) {
	if int64(len(t.head)) == t.size { // The head has no gap, so it ends for good where it was first cut.
		t.extendHead(data)
	}
	t.size += int64(len(data))
	t.tail = lastBytes(append(t.tail, lastBytes(data, pageBytes/2)...), pageBytes/2)
	return len(data), nil
}

// extendHead keeps as much of the data as may be saved, and as the project's buffers have room for.
func (t *transcript) extendHead(data []byte) {
	wanted := min(len(t.head)+len(data), maxSavedOutput)
	missing := wanted - pageBytes - t.reserved
	if missing > 0 && t.memory.Take(int64(missing)) {
		t.reserved += missing
	}
	allowed := min(wanted, pageBytes+t.reserved)
	t.head = append(t.head, data[:allowed-len(t.head)]...)
}

func lastBytes(data []byte, n int) []byte { return data[max(0, len(data)-n):] }

// line adds text on lines of its own.
func (t *transcript) line(text string) {
	if len(t.tail) > 0 && t.tail[len(t.tail)-1] != '\n' {
		text = "\n" + text
	}
	_, _ = t.Write([]byte(strings.TrimSuffix(text, "\n") + "\n")) // It never fails.
}

// show gives all of a short output, and both ends of a long one, which it saves.
func (t *transcript) show(ctx context.Context, sandbox *ramet.Sandbox, a *answer) {
	if t.size <= pageBytes {
		a.quote(t.head)
		return
	}
	head := cutEnd(t.head[:pageBytes/2])
	tail := cutStart(t.tail)
	path := t.stem + ".txt"
	rest := fmt.Sprintf("All of it is in %s: search that, or call read_file on it with offset %d", path, len(head))
	if _, err := sandbox.Files().Write(ctx, path, t.head); err != nil {
		rest = fmt.Sprintf("They could not be saved: %v", err)
	} else if int64(len(t.head)) < t.size {
		rest = fmt.Sprintf("The first %d bytes are in %s: search that, or call read_file on it with offset %d. To keep more, send the output to a file",
			len(t.head), path, len(head))
	}
	a.quote(head)
	a.note("%d of %d bytes of output are left out here. %s.", t.size-int64(len(head)+len(tail)), t.size, rest)
	a.quote(tail)
}
