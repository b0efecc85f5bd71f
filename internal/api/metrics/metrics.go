// Package metrics shows a server to Prometheus.
package metrics

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"ramet/internal/database"
	"ramet/internal/project/events"
	"ramet/internal/project/quota"
	"ramet/internal/project/usage"
	"ramet/internal/sandbox"
	"ramet/internal/storage/archive"
)

// Sources are asked at each scrape.
type Sources struct {
	Store     *database.SandboxStore
	Sandboxes *sandbox.Manager
	Quotas    *quota.Ledger
	Usage     *usage.Meter
	Events    *events.Service
	Archive   archive.Mover
}

// Metrics serves them. No series is for one sandbox, since those come and go too fast.
type Metrics struct {
	http.Handler
	requests *prometheus.HistogramVec
}

// New begins to count.
func New(sources Sources) *Metrics {
	requests := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "ramet_request_duration_seconds", Help: "How long the API's requests have taken, streams to their end.", Buckets: prometheus.ExponentialBuckets(0.001, 3, 11),
	}, []string{"operation", "outcome"})
	registry := prometheus.NewRegistry()
	registry.MustRegister(requests, sources, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return &Metrics{promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}), requests}
}

// Observe counts a request.
func (m *Metrics) Observe(operation, outcome string, took time.Duration) {
	m.requests.WithLabelValues(operation, outcome).Observe(took.Seconds())
}

// Describe implements prometheus.Collector.
func (Sources) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (s Sources) Collect(out chan<- prometheus.Metric) {
	series := func(kind prometheus.ValueType) func(name, help string, value float64, labels prometheus.Labels) {
		return func(name, help string, value float64, labels prometheus.Labels) {
			out <- prometheus.MustNewConstMetric(prometheus.NewDesc("ramet_"+name, help, nil, labels), kind, value)
		}
	}
	gauge, counter := series(prometheus.GaugeValue), series(prometheus.CounterValue)
	host := s.Sandboxes.Status()
	gauge("queued_creates", "Creates that wait for room.", float64(host.Queued), nil)
	capacity := s.Sandboxes.Capacity()
	waiting := capacity.Unplaced
	gauge("unplaced_sandboxes", "In a fleet, sandboxes that this node's callers wait for, since no node has room.", float64(waiting.Sandboxes), nil)
	gauge("unplaced_cpus", "Their CPUs.", float64(waiting.CPUs), nil)
	gauge("unplaced_memory_bytes", "Their memory.", float64(waiting.MemoryMiB<<20), nil)
	gauge("unplaced_gpus", "Their GPUs.", float64(waiting.GPUs), nil)
	gauge("node_demand", "How full this node is, from 0 to 1, and how many more like it its unplaced sandboxes need.", capacity.Demand(), nil)
	gauge("pool_memory_bytes", "Memory of the sandboxes that are kept ready.", float64(host.PooledBytes), nil)
	gauge("memory_left_bytes", "Memory that the sandboxes may still take.", float64(host.MemoryLeft), nil)
	gauge("buffers_left_bytes", "The server's memory that requests and unread answers may still take.", float64(host.BuffersLeft), nil)
	gauge("disk_left_bytes", "Disk that may still be taken.", float64(host.DiskLeft), nil)

	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	census, censusErr := s.Store.CountSandboxes(ctx)
	for _, c := range census {
		gauge("sandboxes", "Running and paused sandboxes.", float64(c.Count), prometheus.Labels{"project": c.Project, "state": c.State})
		if _, used := s.Quotas.Get(c.Project); c.State == string(sandbox.Running) {
			gauge("reserved_cpus", "CPUs of the running sandboxes.", float64(used.CPUs), prometheus.Labels{"project": c.Project})
			gauge("reserved_memory_bytes", "Memory of the running sandboxes, used or not.", float64(used.MemoryMiB<<20), prometheus.Labels{"project": c.Project})
		}
	}
	for project, used := range s.Usage.Totals() {
		counter("sandbox_cpu_seconds_total", "CPU time that sandboxes have used.", used.CPUSeconds, prometheus.Labels{"project": project})
		counter("sandbox_running_seconds_total", "Time that sandboxes have run.", used.RunningSeconds, prometheus.Labels{"project": project})
	}
	webhooks, webhooksErr := s.Events.Webhooks(ctx, "")
	for _, w := range webhooks {
		for state, count := range map[string]int{"pending": w.Pending, "given_up": w.GivenUp} {
			gauge("undelivered_events", "Events that a webhook has not taken.", float64(count), prometheus.Labels{"project": w.Project, "webhook": w.ID, "state": state})
		}
	}
	if totals, err := s.Archive.Totals(ctx); err == nil {
		gauge("archived_snapshots", "Snapshots, pauses and steps in the archive.", float64(totals.Snapshots), nil)
		gauge("archive_bytes", "Size of the archive's objects.", float64(totals.Bytes), nil)
	}
	if err := errors.Join(censusErr, webhooksErr); err != nil {
		out <- prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err)
	}
}
