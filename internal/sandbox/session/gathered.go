package session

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
func (s *Session) NewGathered() *Gathered {
	project := s.instance.Project()
	text := s.service.Spool.NewText(project, s.service.Buffers.Of(project))
	return &Gathered{text: text, allowance: s.NewAllowance()}
}

// Add reports whether it has kept all of data. Once it has not, it takes no more, so what it has is without a gap.
func (g *Gathered) Add(data []byte) bool {
	if g.full {
		return len(data) == 0
	}
	fitting := data[:min(len(data), g.Room())]
	appended := g.allowance.TakeSpooled(len(fitting)) && g.text.Append(fitting)
	g.full = !appended || len(fitting) < len(data)
	return !g.full
}

// Len is the number of bytes that it has.
func (g *Gathered) Len() int { return g.text.Len() }

// Room is the most that it could still take.
func (g *Gathered) Room() int { return MaxGatheredOutput - g.text.Len() }

// Reader reads it from its beginning.
func (g *Gathered) Reader() io.Reader { return g.text.Reader() }

// Close frees it.
func (g *Gathered) Close() {
	g.text.Close()
	g.allowance.Release()
}
