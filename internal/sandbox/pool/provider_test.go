package pool

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

type stalledBackend struct{ sandbox.Runtime }

func (stalledBackend) Boot(ctx context.Context, _, _ string, _ sandbox.Resources) (sandbox.Machine, error) {
	<-ctx.Done()
	time.Sleep(time.Millisecond) // It destroys the machine.
	return nil, fmt.Errorf("boot a machine: %w", ctx.Err())
}

func TestStalledBootIsRefusedWithItsLimit(t *testing.T) {
	for silence, limit := range map[time.Duration]string{time.Second: "3m0s", 10 * time.Minute: "21m0s"} {
		synctest.Test(t, func(t *testing.T) {
			log := slog.New(slog.DiscardHandler)
			timeouts := sandbox.Timeouts{Silence: silence}
			machines := NewMachines(MachinesConfig{Runtime: stalledBackend{}, Timeouts: timeouts})
			provider := New(Config{Machines: machines, Limits: sandbox.Limits{CPUs: 1}, Timeouts: timeouts, Log: log})
			began := time.Now()
			_, err := provider.Acquire(t.Context(), "p", sandbox.TemplateSpec{}, sandbox.Resources{})
			if waited := time.Since(began).Truncate(time.Second); !errdefs.Is(err, errdefs.Unavailable) || !strings.HasSuffix(err.Error(), limit) || waited.String() != limit {
				t.Errorf("with a silence limit of %v, after %v: %v", silence, waited, err)
			}
		})
	}
}
