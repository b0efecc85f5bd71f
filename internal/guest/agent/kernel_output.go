package agent

import (
	"bytes"
	"encoding/json"
	"os"
	"slices"

	"ramet/internal/guest"
	"ramet/internal/guest/wire"
)

func (k *kernel) pump(file *os.File, take func([]byte)) {
	raw, err := file.SyscallConn()
	for n, open := 0, true; err == nil && open; {
		err = raw.Read(func(fd uintptr) bool {
			k.mu.Lock()
			defer k.mu.Unlock()
			n, open = readOnce(fd, take)
			return n > 0 || !open
		})
	}
}

func (k *kernel) takeEvents(data []byte) {
	end := bytes.IndexAny(data, "\x00\x01")
	// What was printed before comes first.
	for stream, file := range k.outputs {
		if raw, err := file.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) {
				const mostReads = 17 // of the largest pipe
				for i, n := 0, 1; n > 0 && i < mostReads; i++ {
					n, _ = readOnce(fd, func(data []byte) { k.print(stream, data) })
				}
			})
		}
		if end >= 0 {
			k.print(stream, nil)
		}
	}
	events := data
	if end >= 0 {
		events = data[:end]
	}
	if p := k.cell.Load(); p != nil && len(events) > 0 {
		p.output.append(guest.Stdout, events)
	}
	if end >= 0 {
		k.cell.Store(nil)
		select {
		case k.finished <- data[end] == 1:
		default:
		}
	}
}

// print makes an event of output. With no data it gives up on an unfinished character.
func (k *kernel) print(stream int, data []byte) {
	text := append(k.heldBack[stream], data...)
	whole := len(text)
	if data != nil {
		whole = guest.WholeCharacters(text)
	}
	text, k.heldBack[stream] = text[:whole], slices.Clone(text[whole:])
	p := k.cell.Load()
	if p == nil && stream == guest.Stderr {
		const most = 1500
		k.lastWords = append(k.lastWords, text...)
		k.lastWords = k.lastWords[max(0, len(k.lastWords)-most):]
	}
	if p != nil && len(text) > 0 {
		line, _ := json.Marshal(map[string]string{"type": [...]string{"stdout", "stderr"}[stream], "text": string(text)}) // Strings always encode.
		for piece := range slices.Chunk(append(line, '\n'), wire.Chunk-8) {
			p.output.append(guest.Stderr, piece)
		}
	}
}
