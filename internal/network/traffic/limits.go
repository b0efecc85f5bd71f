package traffic

import (
	"cmp"
	"context"

	"golang.org/x/time/rate"

	"ramet/internal/sys/errdefs"
)

// The connections that a sandbox may have open unless the operator says otherwise, and the most that can be allowed.
const (
	DefaultConnections = 512
	MaxConnections     = 4096
	// MaxKiBPerSecond is past any network.
	MaxKiBPerSecond = 1 << 27
)

// Limits bound one sandbox's traffic. A zero field sets none.
type Limits struct {
	// KiBPerSecond holds for each direction.
	KiBPerSecond int `json:"max_kib_per_second,omitempty"`
	Connections  int `json:"max_connections,omitempty"`
}

// Check names a field that is out of range, after prefix.
func (l Limits) Check(prefix string) error {
	if l.KiBPerSecond < 0 || l.KiBPerSecond > MaxKiBPerSecond {
		return errdefs.Field(prefix+"max_kib_per_second", "must be from 1 to %d", MaxKiBPerSecond)
	}
	if l.Connections < 0 || l.Connections > MaxConnections {
		return errdefs.Field(prefix+"max_connections", "must be from 1 to %d", MaxConnections)
	}
	return nil
}

// Under returns the limits as a ceiling narrows them.
func (l Limits) Under(ceiling Limits) Limits {
	lower := func(a, b int) int { return min(cmp.Or(a, b), cmp.Or(b, a)) }
	return Limits{KiBPerSecond: lower(l.KiBPerSecond, ceiling.KiBPerSecond), Connections: lower(l.Connections, ceiling.Connections)}
}

// Burst is how many bytes may pass a throttle at once. A datagram fits.
const Burst = 64 << 10

// Throttle holds all of a sandbox's connections together to its bandwidth.
type Throttle struct{ Sending, Receiving *rate.Limiter }

// NewThrottle returns one with no limit.
func NewThrottle() Throttle {
	return Throttle{rate.NewLimiter(rate.Inf, Burst), rate.NewLimiter(rate.Inf, Burst)}
}

// Set changes the limit. Zero is none.
func (t Throttle) Set(kibPerSecond int) {
	limit := cmp.Or(rate.Limit(kibPerSecond)*1024, rate.Inf)
	for _, limiter := range []*rate.Limiter{t.Sending, t.Receiving} {
		if limiter.Limit() != limit {
			limiter.SetLimit(limit)
			limiter.SetBurst(max(Burst, kibPerSecond*1024/100)) // Timers are too coarse for less than 10 ms of it.
		}
	}
}

// Metered is a sandbox's end of a connection, throttled and counted.
type Metered struct {
	Stream
	// Context ends the waits.
	Context  context.Context
	Throttle Throttle
	Count    func(Amount)
}

// portion keeps each wait short, so that connections take turns and a new limit takes hold.
func portion(limiter *rate.Limiter, data []byte) []byte {
	if limit := limiter.Limit(); limit != rate.Inf {
		return data[:min(len(data), Burst, max(int(limit/8), 1024))]
	}
	return data
}

func (m *Metered) wait(limiter *rate.Limiter, bytes int) error {
	if limiter.Limit() == rate.Inf {
		return nil
	}
	return limiter.WaitN(m.Context, min(bytes, Burst))
}

func (m *Metered) Read(p []byte) (int, error) {
	n, err := m.Stream.Read(portion(m.Throttle.Sending, p))
	if n > 0 {
		m.Count(Amount{Sent: int64(n)})
		err = cmp.Or(m.wait(m.Throttle.Sending, n), err)
	}
	return n, err
}

func (m *Metered) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		part, n := portion(m.Throttle.Receiving, p[written:]), 0
		if err = m.wait(m.Throttle.Receiving, len(part)); err == nil {
			n, err = m.Stream.Write(part)
			m.Count(Amount{Received: int64(n)})
		}
		written += n
	}
	return written, err
}
