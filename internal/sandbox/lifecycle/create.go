package lifecycle

import (
	"context"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/admission"
	"ramet/internal/sandbox/instance"
	"ramet/internal/sandbox/pool"
	"ramet/internal/sys/errdefs"
)

// Create returns a new, running sandbox.
func (m *Manager) Create(ctx context.Context, project string, request sandbox.CreateRequest) (sandbox.Record, error) {
	if request.Spec != nil { // Only this node has the spec's image.
		return m.CreateHere(ctx, project, request, admission.Wait)
	}
	return m.Cluster.Place(ctx, project, request)
}

// creation is one create in progress.
type creation struct {
	manager  *Manager
	project  string
	whenFull admission.WhenFull
	// asked is the request as it came, and request has its snapshot's settings and the server's defaults filled in.
	asked, request sandbox.CreateRequest
	// inherited has only the snapshot's settings, so that the template's size can still go before the defaults.
	inherited sandbox.CreateRequest
	// origin is nil unless the sandbox starts from a named snapshot.
	origin *sandbox.SnapshotRecord
}

// CreateHere creates a sandbox on this node.
func (m *Manager) CreateHere(ctx context.Context, project string, request sandbox.CreateRequest, whenFull admission.WhenFull) (sandbox.Record, error) {
	ctx, done, err := m.Tasks.BeginRequest(ctx)
	if err != nil {
		return sandbox.Record{}, err
	}
	defer done()
	c := &creation{manager: m, project: project, asked: request, whenFull: whenFull}
	if err := c.check(ctx); err != nil {
		return sandbox.Record{}, err
	}
	if request.IdempotencyKey == "" {
		return c.run(ctx)
	}

	unlock, err := m.keyLocks.Await(ctx, project+"/"+request.IdempotencyKey)
	if err != nil {
		return sandbox.Record{}, err
	}
	defer unlock()
	earlier, found, err := m.EarlierCreate(ctx, project, request)
	if found || err != nil {
		return earlier, err
	}
	return c.run(ctx)
}

// check refuses what it can before anything is pulled, built or reserved.
func (c *creation) check(ctx context.Context) (err error) {
	c.inherited = c.asked
	c.origin, err = c.manager.InheritFromSnapshot(ctx, c.project, &c.inherited)
	if err != nil {
		return err
	}
	c.request = c.inherited
	if err := c.request.Normalize(c.manager.Limits); err != nil {
		return err
	}
	if err := c.manager.CheckGroup(ctx, c.project, c.request.Group); err != nil {
		return err
	}
	return c.manager.Attachments.CheckNetwork(ctx, c.project, sandbox.Network{}, c.request.Network)
}

// InheritFromSnapshot fills a request in from the snapshot that it names. It returns nil if the request names none.
func (m *Manager) InheritFromSnapshot(ctx context.Context, project string, request *sandbox.CreateRequest) (*sandbox.SnapshotRecord, error) {
	if err := request.CheckSnapshotFields(); err != nil {
		return nil, err
	}
	if request.Snapshot == "" {
		return nil, nil
	}
	origin, err := m.Records.Snapshot(ctx, project, request.Snapshot)
	if err != nil {
		return nil, err
	}
	return &origin, request.InheritFrom(origin)
}

// run takes a checked request to a running sandbox.
func (c *creation) run(ctx context.Context) (sandbox.Record, error) {
	record := c.newRecord()
	releaseAffinity, err := c.manager.Cluster.HoldAffinity(ctx, record)
	if err != nil {
		return sandbox.Record{}, err
	}
	defer releaseAffinity()
	record.Mounts, err = sandbox.ResolveMounts(ctx, c.manager.Attachments.Volumes, c.project, c.request.Mounts, nil)
	if err != nil {
		return sandbox.Record{}, err
	}
	if err := c.manager.Pools.AwaitReady(ctx, c.request.QueueTimeout(c.manager.Limits)); err != nil {
		return sandbox.Record{}, err
	}

	spec, releaseImage, err := c.findSpec(ctx)
	if err != nil {
		return sandbox.Record{}, err
	}
	defer releaseImage()
	record.Resources, err = c.resources(ctx, spec)
	if err != nil {
		return sandbox.Record{}, err
	}
	record.Defaults = spec.Defaults
	record.Network = c.manager.Gateway.Seal(c.project, c.request.NetworkOver(spec.Egress))

	reservation, err := c.reserve(ctx, record.Resources)
	if err != nil {
		return sandbox.Record{}, err
	}
	defer reservation.Release()
	machine, err := c.machine(ctx, spec, record.Resources)
	if err != nil {
		return sandbox.Record{}, err
	}
	in, err := c.activate(ctx, Start{Record: &record, Machine: machine, Reservation: reservation})
	if err != nil {
		return sandbox.Record{}, err
	}

	if err := c.startUp(ctx, record, machine, spec); err != nil {
		c.manager.DeleteAll(record)
		return sandbox.Record{}, err
	}
	c.manager.History.RecordSoon(in, sandbox.Step{Kind: sandbox.StartStep})
	if err := c.manager.ConfirmGroup(ctx, record); err != nil {
		return sandbox.Record{}, err
	}
	// The sandbox exists by now, so its secrets are bound even if the caller has gone.
	if err := c.manager.Gateway.BindSecrets(context.WithoutCancel(ctx), c.project, c.request.Network); err != nil {
		c.manager.DeleteAll(record)
		return sandbox.Record{}, err
	}
	return record, nil
}

func (c *creation) newRecord() sandbox.Record {
	request := &c.request
	record := sandbox.Record{
		Project:    c.project,
		Template:   request.Template,
		Image:      request.Image,
		Env:        request.Env,
		Labels:     request.Labels,
		Name:       request.Name,
		Group:      request.Group,
		Idle:       request.Idle,
		Persistent: request.Persistent,
		TTL:        request.TTL,
		Mounts:     request.Mounts,
		Network:    request.Network,
	}
	if c.origin != nil {
		record.Lineage = []sandbox.ForkPoint{c.origin.ForkPoint()}
	}
	if request.History != nil {
		record.History = *request.History
	}
	if request.IdempotencyKey != "" {
		record.IdempotencyKey = request.IdempotencyKey
		record.Fingerprint = sandbox.Fingerprint(c.asked)
		record.Attempt = request.Attempt.ID
	}
	return record
}

// findSpec may pull or build an image, which stays on the disk until release is called.
func (c *creation) findSpec(ctx context.Context) (_ sandbox.TemplateSpec, release func(), err error) {
	// No image is pulled or built for an isolation that this host lacks.
	if isolation := c.inherited.Isolation; isolation != "" {
		if err := c.checkIsolation(ctx, isolation); err != nil {
			return sandbox.TemplateSpec{}, nil, err
		}
	}
	switch {
	case c.origin != nil:
		return sandbox.TemplateSpec{Defaults: c.origin.Defaults, Egress: c.origin.Egress}, func() {}, nil
	case c.request.Spec != nil:
		return *c.request.Spec, func() {}, nil
	}
	return c.manager.Specs.Find(ctx, c.project, c.request.Source)
}

func (c *creation) checkIsolation(ctx context.Context, isolation string) error {
	err := c.manager.Runtime.Offer(ctx, isolation)
	if c.whenFull == admission.Decline && errdefs.Is(err, errdefs.Invalid) {
		return sandbox.Decline(err)
	}
	return err
}

// resources takes each size from the request, or else from the template, or else from the server.
func (c *creation) resources(ctx context.Context, spec sandbox.TemplateSpec) (sandbox.Resources, error) {
	sized := c.inherited
	sized.Resources = c.manager.Specs.SizeOver(c.project, sized.Resources, spec)
	if err := sized.Normalize(c.manager.Limits); err != nil {
		return sandbox.Resources{}, err
	}
	if err := sandbox.CheckDefaults(spec.Defaults); err != nil {
		return sandbox.Resources{}, err
	}
	return sized.Resources, c.checkIsolation(ctx, sized.Isolation)
}

func (c *creation) reserve(ctx context.Context, resources sandbox.Resources) (*admission.Reservation, error) {
	if c.whenFull == admission.Decline {
		return c.manager.Admission.ReserveNow(c.project, resources)
	}
	return c.manager.Admission.Reserve(ctx, c.project, resources, c.request.QueueTimeout(c.manager.Limits))
}

func (c *creation) machine(ctx context.Context, spec sandbox.TemplateSpec, resources sandbox.Resources) (*pool.Machine, error) {
	if c.request.Template == sandbox.BuildLabel {
		return c.manager.Pools.BootOnce(ctx, spec, resources)
	}
	if c.origin == nil {
		return c.manager.Pools.Acquire(ctx, c.project, spec, resources)
	}
	saved, err := c.manager.Checkpoints.Load(c.origin.ID, sandbox.Content(c.request.FilesOnly))
	if err != nil {
		return nil, err
	}
	defer saved.Close()
	machines, err := c.manager.Pools.RestoreCopies(ctx, saved, 1, pool.Role{Resources: resources, Defaults: spec.Defaults})
	if err != nil {
		return nil, err
	}
	return machines[0], nil
}

// activate completes the start's record, and stores it.
func (c *creation) activate(ctx context.Context, start Start) (*instance.Instance, error) {
	record := start.Record
	instances, err := c.manager.ActivateNew([]Start{start}, func() error {
		if err := record.Start(start.Machine.ID()); err != nil {
			return err
		}
		if c.asked.TTL == 0 {
			record.AllowHold()
		}
		if len(record.Mounts) > 0 { // A bad path is to fail the create, so this comes before the record.
			if err := c.manager.Attachments.Mount(start.Machine.Machine, *record); err != nil {
				return err
			}
		}
		return c.manager.Insert(ctx, record)
	})
	if err != nil {
		return nil, err
	}
	return instances[0], nil
}

// startUp runs an image's entrypoint, or in a machine that has booted cold what a template's snapshot would have had running.
func (c *creation) startUp(ctx context.Context, record sandbox.Record, machine *pool.Machine, spec sandbox.TemplateSpec) error {
	if spec.Entrypoint.IsSet() {
		return pool.RunStartCommand(ctx, machine.Agent, spec.Entrypoint, record.CommandEnv())
	}
	if record.GPUs == 0 || c.origin != nil || !spec.StartsPrograms() {
		return nil
	}
	return pool.RunStartup(ctx, machine.Agent, spec.Defaults, spec.Startup)
}
