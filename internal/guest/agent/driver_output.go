package agent

import (
	"bytes"
	"encoding/json"
	"os"
	"slices"

	"ramet/internal/guest"
	"ramet/internal/guest/wire"
)

// pump gives take all that comes from a pipe, under mu.
func (d *driver) pump(file *os.File, take func([]byte)) {
	raw, err := file.SyscallConn()
	if err != nil {
		return
	}
	open := true
	read := func(fd uintptr) bool {
		d.mu.Lock()
		defer d.mu.Unlock()
		var n int
		n, open = readOnce(fd, take)
		return n > 0 || !open
	}
	for open {
		if err := raw.Read(read); err != nil {
			return
		}
	}
}

func (d *driver) takeEvents(data []byte) {
	end := bytes.IndexAny(data, "\x00\x01")
	cellEnded := end >= 0
	// What was printed before these events must come first.
	for stream := range d.outputs {
		d.printPending(stream)
		if cellEnded {
			d.print(stream, nil)
		}
	}
	events := data
	if cellEnded {
		events = data[:end]
	}
	if p := d.cell.Load(); p != nil && len(events) > 0 {
		p.output.append(guest.Stdout, events)
	}
	if !cellEnded {
		return
	}
	d.cell.Store(nil)
	select {
	case d.finished <- data[end] == 1:
	default:
	}
}

// printPending reads what is in an output's pipe now.
func (d *driver) printPending(stream int) {
	const maxReads = 17 // These empty the largest pipe.
	withFD(d.outputs[stream], func(fd int) {
		for range maxReads {
			n, _ := readOnce(uintptr(fd), func(data []byte) { d.print(stream, data) })
			if n <= 0 {
				return
			}
		}
	})
}

// print makes an event of output. With no data it gives up on an unfinished character.
func (d *driver) print(stream int, data []byte) {
	text := append(d.heldBack[stream], data...)
	whole := len(text)
	if data != nil {
		whole = guest.WholeCharacters(text)
	}
	d.heldBack[stream] = slices.Clone(text[whole:])
	text = text[:whole]
	p := d.cell.Load()
	if p == nil && stream == guest.Stderr {
		const maxTail = 1500
		d.stderrTail = append(d.stderrTail, text...)
		d.stderrTail = d.stderrTail[max(0, len(d.stderrTail)-maxTail):]
	}
	if p == nil || len(text) == 0 {
		return
	}
	names := [...]string{guest.Stdout: "stdout", guest.Stderr: "stderr"}
	line, _ := json.Marshal(map[string]string{"type": names[stream], "text": string(text)}) // Strings always encode.
	for piece := range slices.Chunk(append(line, '\n'), wire.Chunk-8) {
		p.output.append(guest.Stderr, piece)
	}
}
