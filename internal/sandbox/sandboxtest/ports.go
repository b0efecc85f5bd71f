package sandboxtest

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"ramet/internal/network/traffic"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// Certificates is what the fake gateway has a sandbox with secrets trust.
const Certificates = "the gateway's certificates"

// Gateway implements sandbox.Gateway. It carries no traffic, and only notes which settings are in force.
type Gateway struct {
	faults *Faults

	mu       sync.Mutex
	attached map[string]sandbox.Record
}

func newGateway(faults *Faults) *Gateway {
	return &Gateway{faults: faults, attached: make(map[string]sandbox.Record)}
}

// Check implements sandbox.Gateway.
func (g *Gateway) Check(context.Context, string, sandbox.Network, sandbox.Network) error {
	return g.faults.enter("Gateway.Check")
}

// BindSecrets implements sandbox.Gateway. It binds nothing.
func (g *Gateway) BindSecrets(_ context.Context, _ string, wanted sandbox.Network) error {
	if !wanted.BindsSecrets {
		return nil
	}
	return g.faults.enter("Gateway.BindSecrets")
}

// Seal implements sandbox.Gateway. It moves each value, and encrypts nothing.
func (*Gateway) Seal(_ string, network sandbox.Network) sandbox.Network {
	network.BindsSecrets = false
	network.Headers = slices.Clone(network.Headers)
	for i, header := range network.Headers {
		if header.Value != "" {
			network.Headers[i].Sealed = []byte(header.Value)
			network.Headers[i].Value = ""
		}
	}
	return network
}

// Certificates implements sandbox.Gateway.
func (*Gateway) Certificates(network sandbox.Network) string {
	if network.HasSecrets() {
		return Certificates
	}
	return ""
}

// Attach implements sandbox.Gateway.
func (g *Gateway) Attach(record sandbox.Record, machine sandbox.Machine) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.attached[machine.ID()] = record
}

// Reattach implements sandbox.Gateway.
func (g *Gateway) Reattach(record sandbox.Record, machine sandbox.Machine) {
	g.Attach(record, machine)
}

// Update implements sandbox.Gateway.
func (g *Gateway) Update(record sandbox.Record) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, found := g.attached[record.MachineID]; found {
		g.attached[record.MachineID] = record
	}
}

// Detach implements sandbox.Gateway.
func (g *Gateway) Detach(machineID string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.attached, machineID)
}

// MeterPort implements sandbox.Gateway.
func (*Gateway) MeterPort(_ string, _ uint16, connection traffic.Stream, _ error) traffic.Stream {
	return connection
}

// Traffic implements sandbox.Gateway.
func (g *Gateway) Traffic(context.Context, string) ([]traffic.Entry, error) {
	return nil, g.faults.enter("Gateway.Traffic")
}

// Attached returns the record that is in force for each attached machine.
func (g *Gateway) Attached() map[string]sandbox.Record {
	g.mu.Lock()
	defer g.mu.Unlock()
	return maps.Clone(g.attached)
}

// Host implements sandbox.Host. What the back end's machines and snapshots use is taken from its room.
type Host struct {
	backend      *Backend
	memory, disk atomic.Int64
}

func newHost(backend *Backend) *Host {
	host := &Host{backend: backend}
	host.SetMemory(64 << 30)
	host.SetDisk(1 << 40)
	return host
}

// SetMemory sets how much memory all machines together may take.
func (h *Host) SetMemory(bytes int64) { h.memory.Store(bytes) }

// SetDisk sets how much disk all machines and snapshots together may take.
func (h *Host) SetDisk(bytes int64) { h.disk.Store(bytes) }

// MemoryLeft implements sandbox.Host.
func (h *Host) MemoryLeft() int64 {
	used := make(sandbox.Usage)
	for _, m := range h.backend.Machines() {
		maps.Copy(used, m.MemoryInUse())
	}
	return h.memory.Load() - total(used)
}

// DiskLeft implements sandbox.Host.
func (h *Host) DiskLeft() int64 {
	used := h.backend.filesOf(h.backend.Stored())
	for _, m := range h.backend.Machines() {
		maps.Copy(used, m.DiskInUse())
	}
	return h.disk.Load() - total(used)
}

// CPUTime implements sandbox.Host.
func (h *Host) CPUTime() time.Duration {
	var used time.Duration
	for _, m := range h.backend.Machines() {
		used += m.CPUTime()
	}
	return used
}

// MissingVolume is the one name that the fake volumes do not know.
const MissingVolume = "missing"

// volumes implements sandbox.Volumes. Its volumes hold no files.
type volumes struct {
	faults *Faults
}

func (v volumes) Resolve(_ context.Context, project string, mount *sandbox.Mount) error {
	if err := v.faults.enter("Volumes.Resolve"); err != nil {
		return err
	}
	if mount.Volume == MissingVolume {
		return errdefs.New(errdefs.NotFound, "there is no volume %q", mount.Volume)
	}
	mount.VolumeID = project + "/" + mount.Volume
	return nil
}

func (v volumes) Connect(string, string, []sandbox.Mount) (int, error) {
	const noSocket = -1
	return noSocket, v.faults.enter("Volumes.Connect")
}

func (volumes) Disconnect(string) {}

func (v volumes) Sync([]sandbox.Mount) error { return v.faults.enter("Volumes.Sync") }

// Catalog implements sandbox.Catalog. All projects see the same templates, and every image exists.
type Catalog struct {
	faults    *Faults
	templates sync.Map
	// pinned counts the images that have been found, and not yet released.
	pinned atomic.Int64
}

// Add gives a template a name.
func (c *Catalog) Add(name string, spec sandbox.TemplateSpec) { c.templates.Store(name, spec) }

// Find implements sandbox.Catalog.
func (c *Catalog) Find(ctx context.Context, project string, source sandbox.Source) (sandbox.TemplateSpec, func(), error) {
	if err := c.faults.enter("Catalog.Find"); err != nil {
		return sandbox.TemplateSpec{}, nil, err
	}
	spec := c.Peek(ctx, project, source)
	if spec.Image == "" {
		return sandbox.TemplateSpec{}, nil, errdefs.New(errdefs.NotFound, "there is no template %q", source.Template)
	}
	c.pinned.Add(1)
	return spec, func() { c.pinned.Add(-1) }, nil
}

// Peek implements sandbox.Catalog.
func (c *Catalog) Peek(_ context.Context, _ string, source sandbox.Source) sandbox.TemplateSpec {
	spec, found := c.templates.Load(source.Template)
	if !found {
		return sandbox.TemplateSpec{Image: source.Image}
	}
	return spec.(sandbox.TemplateSpec)
}

// Meter implements sandbox.Meter. It keeps each machine's latest reading.
type Meter struct {
	mu     sync.Mutex
	latest map[string]sandbox.Reading
}

func newMeter() *Meter { return &Meter{latest: make(map[string]sandbox.Reading)} }

// Read implements sandbox.Meter.
func (m *Meter) Read(reading sandbox.Reading) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.latest[reading.MachineID] = reading
}

// Latest returns the latest reading of each machine.
func (m *Meter) Latest() map[string]sandbox.Reading {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.latest)
}
