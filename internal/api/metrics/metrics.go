// Package metrics shows a server's requests, sandboxes and capacity to Prometheus.
package metrics

import (
	"context"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"ramet/internal/database"
	"ramet/internal/image/imagecache"
	"ramet/internal/project/events"
	"ramet/internal/project/quota"
	"ramet/internal/project/usage"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/monitor"
	"ramet/internal/storage/archive"
)

// Sources are asked at each scrape.
type Sources struct {
	Store   *database.SandboxStore
	Monitor *monitor.Monitor
	Quotas  *quota.Tracker
	Usage   *usage.Meter
	Events  *events.Service
	Archive archive.Mover
	Images  *imagecache.Cache
}

// Metrics counts requests, and serves all series. No series is for one sandbox, since those come and go too fast.
type Metrics struct {
	http.Handler
	requests *prometheus.HistogramVec
}

// New begins to count.
func New(sources Sources) *Metrics {
	requests := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "ramet_request_duration_seconds",
		Help:    "How long the API's requests have taken, streams to their end.",
		Buckets: prometheus.ExponentialBuckets(0.001, 3, 11),
	}, []string{"operation", "outcome"})
	registry := prometheus.NewRegistry()
	registry.MustRegister(requests, sources, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return &Metrics{Handler: promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}), requests: requests}
}

// Observe counts a request.
func (m *Metrics) Observe(operation, outcome string, took time.Duration) {
	m.requests.WithLabelValues(operation, outcome).Observe(took.Seconds())
}

// Describe implements prometheus.Collector.
func (Sources) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (s Sources) Collect(series chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	out := scrape(series)
	s.collectCapacity(out)
	s.collectUsage(out)
	s.collectImages(out)
	s.collectArchive(ctx, out)
	if err := s.collectSandboxes(ctx, out); err != nil {
		out.fail(err)
	}
	if err := s.collectWebhooks(ctx, out); err != nil {
		out.fail(err)
	}
}

// scrape takes the series of one scrape.
type scrape chan<- prometheus.Metric

func (s scrape) gauge(name, help string, value float64, labels prometheus.Labels) {
	s <- prometheus.MustNewConstMetric(prometheus.NewDesc("ramet_"+name, help, nil, labels), prometheus.GaugeValue, value)
}

func (s scrape) counter(name, help string, value float64, labels prometheus.Labels) {
	s <- prometheus.MustNewConstMetric(prometheus.NewDesc("ramet_"+name, help, nil, labels), prometheus.CounterValue, value)
}

func (s scrape) fail(err error) {
	s <- prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err)
}

func (s Sources) collectCapacity(out scrape) {
	host := s.Monitor.Status()
	out.gauge("queued_creates", "Creates that wait for room.", float64(host.Queued), nil)
	out.gauge("pool_memory_bytes", "Memory of the sandboxes that are kept ready.", float64(host.PooledBytes), nil)
	out.gauge("memory_left_bytes", "Memory that the sandboxes may still take.", float64(host.MemoryLeft), nil)
	out.gauge("buffers_left_bytes", "The server's memory that requests and unread answers may still take.", float64(host.BuffersLeft), nil)
	out.gauge("disk_left_bytes", "Disk that may still be taken.", float64(host.DiskLeft), nil)

	capacity := s.Monitor.Capacity()
	waiting := capacity.Unplaced
	out.gauge("unplaced_sandboxes", "In a fleet, sandboxes that this node's callers wait for, since no node has room.", float64(waiting.Sandboxes), nil)
	out.gauge("unplaced_cpus", "Their CPUs.", float64(waiting.CPUs), nil)
	out.gauge("unplaced_memory_bytes", "Their memory.", float64(waiting.MemoryMiB<<20), nil)
	out.gauge("unplaced_gpus", "Their GPUs.", float64(waiting.GPUs), nil)
	out.gauge("node_demand", "How full this node is, from 0 to 1, and how many more like it its unplaced sandboxes need.", capacity.Demand(), nil)
}

func (s Sources) collectSandboxes(ctx context.Context, out scrape) error {
	counts, err := s.Store.CountSandboxes(ctx)
	if err != nil {
		return err
	}
	for _, c := range counts {
		out.gauge("sandboxes", "Running and paused sandboxes.", float64(c.Count), prometheus.Labels{"project": c.Project, "state": c.State})
		if c.State != string(sandbox.Running) {
			continue
		}
		_, used := s.Quotas.Get(c.Project)
		labels := prometheus.Labels{"project": c.Project}
		out.gauge("reserved_cpus", "CPUs of the running sandboxes.", float64(used.CPUs), labels)
		out.gauge("reserved_memory_bytes", "Memory of the running sandboxes, used or not.", float64(used.MemoryMiB<<20), labels)
	}
	return nil
}

func (s Sources) collectUsage(out scrape) {
	for project, used := range s.Usage.Totals() {
		labels := prometheus.Labels{"project": project}
		out.counter("sandbox_cpu_seconds_total", "CPU time that sandboxes have used.", used.CPUSeconds, labels)
		out.counter("sandbox_running_seconds_total", "Time that sandboxes have run.", used.RunningSeconds, labels)
	}
}

func (s Sources) collectImages(out scrape) {
	for cause, count := range s.Images.FailedFetches() {
		out.counter("image_fetch_failures_total", "Fetches of an image's data that have given a reader an error.", float64(count), prometheus.Labels{"cause": cause})
	}
}

func (s Sources) collectWebhooks(ctx context.Context, out scrape) error {
	webhooks, err := s.Events.Webhooks(ctx, "")
	if err != nil {
		return err
	}
	for _, w := range webhooks {
		for state, count := range map[string]int{"pending": w.Pending, "given_up": w.GivenUp} {
			labels := prometheus.Labels{"project": w.Project, "webhook": w.ID, "state": state}
			out.gauge("undelivered_events", "Events that a webhook has not taken.", float64(count), labels)
		}
	}
	return nil
}

func (s Sources) collectArchive(ctx context.Context, out scrape) {
	totals, err := s.Archive.Totals(ctx)
	if err != nil {
		return // The server may have no archive.
	}
	out.gauge("archived_snapshots", "Snapshots, pauses and steps in the archive.", float64(totals.Snapshots), nil)
	out.gauge("archive_bytes", "Size of the archive's objects.", float64(totals.Bytes), nil)
}
