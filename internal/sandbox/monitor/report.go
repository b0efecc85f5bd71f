package monitor

import (
	"context"
	"time"

	"ramet/internal/network/traffic"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/instance"
	"ramet/internal/sys/errdefs"
)

// Metrics are what a running sandbox uses at one moment.
type Metrics struct {
	At time.Time
	sandbox.Resources
	sandbox.Contents
	// BusyCPUs is the mean since an earlier measurement.
	BusyCPUs float64
	// Only MeasureWithTraffic sets these two, which are the sums of the flow log.
	SentBytes, ReceivedBytes int64
}

// Measure neither resumes a sandbox nor keeps one from being idle.
func (m *Monitor) Measure(ctx context.Context, project, id string) (metrics Metrics, err error) {
	_, err = m.Sandboxes.Change(ctx, project, id, instance.Change{
		Running: func(ctx context.Context, in *instance.Instance) (_ sandbox.Record, err error) {
			metrics, err = measure(ctx, in)
			return in.Record(), err
		},
		Paused: func(_ context.Context, paused sandbox.Record) (sandbox.Record, error) {
			return paused, paused.NotRunningError()
		},
	})
	return metrics, err
}

// MeasureWithTraffic is Measure, and also asks the gateway.
func (m *Monitor) MeasureWithTraffic(ctx context.Context, project, id string) (Metrics, error) {
	metrics, err := m.Measure(ctx, project, id)
	if err != nil {
		return Metrics{}, err
	}
	entries, err := m.Traffic(ctx, project, id)
	if err != nil {
		return Metrics{}, err
	}
	for _, entry := range entries {
		metrics.SentBytes += entry.Sent
		metrics.ReceivedBytes += entry.Received
	}
	return metrics, nil
}

func measure(ctx context.Context, in *instance.Instance) (Metrics, error) {
	earlier, latest := in.TakeReading()
	elapsed := max(latest.At.Sub(earlier.At), time.Millisecond)
	busy := (latest.CPUTime - earlier.CPUTime).Seconds() / elapsed.Seconds()
	contents, err := in.Measure(ctx)
	return Metrics{At: latest.At.UTC(), Resources: in.Record().Resources, Contents: contents, BusyCPUs: max(0, busy)}, err
}

// MeterAll takes a reading of each running sandbox.
func (m *Monitor) MeterAll() {
	for _, in := range m.Sandboxes.Instances() {
		in.TakeReadingWithDisk()
	}
}

// Traffic returns a sandbox's flow log, which outlasts the sandbox for as long as its record does.
func (m *Monitor) Traffic(ctx context.Context, project, idOrName string) ([]traffic.Entry, error) {
	record, err := m.Sandboxes.Records.Sandbox(ctx, project, idOrName)
	if errdefs.Is(err, errdefs.NotFound) {
		return nil, sandbox.NoSandbox(idOrName)
	}
	if err != nil {
		return nil, err
	}
	return m.Gateway.Traffic(ctx, record.ID)
}

// Status is the state of the host as a whole.
type Status struct {
	// Queued is how many creates wait for room.
	Queued                            int
	PooledBytes                       int64
	MemoryLeft, DiskLeft, BuffersLeft int64
}

// Status measures now.
func (m *Monitor) Status() Status {
	admitted := m.Admission.Status()
	return Status{
		Queued:      admitted.Queued + admitted.Unplaced.Sandboxes,
		PooledBytes: m.Pools.PooledBytes(),
		MemoryLeft:  m.Host.MemoryLeft(),
		DiskLeft:    m.Host.DiskLeft(),
		BuffersLeft: m.Buffers.Free(),
	}
}

// Capacity is as of the last measurement.
func (m *Monitor) Capacity() sandbox.Capacity {
	admitted := m.Admission.Status()
	return sandbox.Capacity{
		Ready:         m.Pools.Ready() == nil,
		Most:          m.Limits.Largest(),
		Limit:         m.Limits.Committable(),
		Promised:      admitted.Promised,
		Unplaced:      admitted.Unplaced,
		CPUs:          m.Limits.CPUs,
		MemoryMiB:     m.Limits.MemoryMiB,
		BusyCPUs:      admitted.Load.BusyCPUs,
		FreeMemoryMiB: int(admitted.Load.MemoryLeft >> 20),
		FreeDiskMiB:   int(admitted.Load.DiskLeft >> 20),
		Overloaded:    admitted.Load.Overloaded,
	}
}
