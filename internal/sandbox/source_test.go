package sandbox

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"ramet/internal/sys/errdefs"
)

type stalledBackend struct{ Backend }

func (stalledBackend) Boot(ctx context.Context, _, _ string, _ Resources) (Machine, error) {
	<-ctx.Done()
	time.Sleep(time.Millisecond) // It destroys the machine.
	return nil, fmt.Errorf("boot a machine: %w", ctx.Err())
}

func TestStalledBootIsRefusedWithItsLimit(t *testing.T) {
	for silence, limit := range map[time.Duration]string{time.Second: "3m0s", 10 * time.Minute: "21m0s"} {
		synctest.Test(t, func(t *testing.T) {
			m := &Manager{config: Config{Log: slog.New(slog.DiscardHandler)}, machines: &machines{backend: stalledBackend{}, silenceLimit: silence}}
			m.source.Store(&source{templates: &templates{machines: m.machines, slots: make(chan struct{}, 1), booting: make(map[kind]chan struct{})}})
			began := time.Now()
			_, err := m.obtain(t.Context(), kind{})
			if waited := time.Since(began).Truncate(time.Second); !errdefs.Is(err, errdefs.Unavailable) || !strings.HasSuffix(err.Error(), limit) || waited.String() != limit {
				t.Errorf("with a silence limit of %v, after %v: %v", silence, waited, err)
			}
		})
	}
}
