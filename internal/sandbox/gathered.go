package sandbox

import (
	"io"

	"ramet/internal/guest/client"
	"ramet/internal/storage/spool"
)

// MaxGatheredOutput is how much of each output a plain answer has.
const MaxGatheredOutput = 16 << 20

// Gathered is the beginning of one output, for an answer that is not a stream.
type Gathered struct {
	text      *spool.Text
	allowance *client.Allowance
	full      bool
}

// NewGathered returns an empty one, which must be closed.
func (g *Guest) NewGathered() *Gathered {
	project := g.instance.project
	text := g.manager.config.Spool.NewText(project, g.manager.config.Buffers.Of(project))
	return &Gathered{text: text, allowance: g.NewAllowance()}
}

// Add reports whether it has kept all of data. Once it has not, it takes no more, so what it has is without a gap.
func (o *Gathered) Add(data []byte) bool {
	if o.full {
		return len(data) == 0
	}
	kept := data[:min(len(data), o.Room())]
	o.full = !o.allowance.TakeSpooled(len(kept)) || !o.text.Append(kept) || len(kept) < len(data)
	return !o.full
}

// Len is the number of bytes that it has.
func (o *Gathered) Len() int { return o.text.Len() }

// Room is the most that it could still take.
func (o *Gathered) Room() int { return MaxGatheredOutput - o.text.Len() }

// Reader reads it from its beginning.
func (o *Gathered) Reader() io.Reader { return o.text.Reader() }

// Close frees it.
func (o *Gathered) Close() {
	o.text.Close()
	o.allowance.Release()
}
