package traffic

import (
	"cmp"
	"context"

	"golang.org/x/time/rate"
)

// Burst is how many bytes may pass a throttle at once. A datagram fits.
const Burst = 64 << 10

// Throttle holds all of a sandbox's connections together to its bandwidth.
type Throttle struct{ Sending, Receiving *rate.Limiter }

// NewThrottle returns a throttle with no limit.
func NewThrottle() Throttle {
	return Throttle{Sending: rate.NewLimiter(rate.Inf, Burst), Receiving: rate.NewLimiter(rate.Inf, Burst)}
}

// Set changes the limit. Zero means no limit.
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
	n, readErr := m.Stream.Read(portion(m.Throttle.Sending, p))
	if n == 0 {
		return 0, readErr
	}
	m.Count(Amount{Sent: int64(n)})
	if err := m.wait(m.Throttle.Sending, n); err != nil {
		return n, err
	}
	return n, readErr
}

func (m *Metered) Write(p []byte) (int, error) {
	written := 0
	for written < len(p) {
		part := portion(m.Throttle.Receiving, p[written:])
		if err := m.wait(m.Throttle.Receiving, len(part)); err != nil {
			return written, err
		}
		n, err := m.Stream.Write(part)
		m.Count(Amount{Received: int64(n)})
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}
