package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"time"

	"ramet/internal/sys/errdefs"
)

// Create returns a new, running sandbox.
func (m *Manager) Create(ctx context.Context, project string, request CreateRequest) (Record, error) {
	if m.config.Fleet != nil && request.Spec == nil {
		return m.createAnywhere(ctx, project, request)
	}
	return m.create(ctx, project, request)
}

// earlierCreate returns the sandbox that a request's key has made, if any.
func (m *Manager) earlierCreate(ctx context.Context, project string, request CreateRequest) (_ Record, found bool, err error) {
	if request.IdempotencyKey == "" {
		return Record{}, false, nil
	}
	earlier, err := m.config.Store.SandboxByKey(ctx, project, request.IdempotencyKey)
	if errdefs.Is(err, errdefs.NotFound) {
		return Record{}, false, nil
	} else if err == nil && earlier.Fingerprint != fingerprint(request) {
		return Record{}, false, errdefs.New(errdefs.Conflict, "this Idempotency-Key was used for a different request")
	}
	if err == nil {
		found, err = m.takeOver(ctx, earlier)
	}
	return earlier, found, err
}

func (m *Manager) create(ctx context.Context, project string, request CreateRequest) (Record, error) {
	asked := request
	lineage, err := m.takeOrigin(ctx, project, &request)
	sized := request // The size that it asks for goes over its template's, which is not known yet.
	if err := cmp.Or(err, request.normalize(m.config.Limits)); err != nil {
		return Record{}, err
	}
	if err := cmp.Or(m.checkGroup(ctx, project, request.Group), m.checkNetwork(ctx, project, Network{}, request.Network)); err != nil {
		return Record{}, err
	}
	ctx, done, err := m.beginRequest(ctx)
	if err != nil {
		return Record{}, err
	}
	defer done()

	record := Record{Project: project, Template: request.Template, Image: request.Image, Env: request.Env, Labels: request.Labels, Idle: request.Idle, State: Running, Node: m.node(), NodePrice: m.config.NodePrice}
	record.Name, record.Persistent, record.TTL = request.Name, request.Persistent, request.TTL
	if record.Lineage, record.Group = lineage, request.Group; request.History != nil {
		record.History = *request.History
	}
	if request.IdempotencyKey != "" {
		record.IdempotencyKey, record.Fingerprint, record.Attempt = request.IdempotencyKey, fingerprint(asked), attemptOf(ctx).ID
		unlock, err := m.lockKey(ctx, project, request.IdempotencyKey)
		if err != nil {
			return Record{}, err
		}
		defer unlock()
		if earlier, found, err := m.earlierCreate(ctx, project, asked); found || err != nil {
			return earlier, err
		}
	}
	leave, err := m.enterHome(ctx, Record{Project: project, Mounts: request.Mounts, Network: request.Network})
	if err != nil {
		return Record{}, err
	}
	defer leave()
	if record.Mounts, err = m.resolveMounts(ctx, project, request.Mounts); err != nil {
		return Record{}, err
	} else if err := m.awaitPrepared(ctx); err != nil {
		return Record{}, err
	}
	if named := cmp.Or(sized.Isolation, m.config.Templates[request.Template].Isolation); named != "" { // before an image is built or pulled for nothing
		if err := m.offer(ctx, request, named); err != nil {
			return Record{}, err
		}
	}
	blueprint, release, err := m.blueprintFor(ctx, project, request)
	if err != nil {
		return Record{}, err
	}
	defer release()
	m.takeSizeOf(blueprint, project, &sized)
	if err := cmp.Or(sized.normalize(m.config.Limits), CheckDefaults(blueprint.Defaults)); err != nil {
		return Record{}, err
	}
	if only := blueprint.Resources.Isolation; blueprint.builtIn && only != "" && only != sized.Isolation {
		return Record{}, errdefs.Field("isolation", "must be %s for the template %s", only, request.Template)
	}
	record.Resources, record.Defaults = sized.Resources, blueprint.Defaults
	record.Network = m.config.Gateway.Seal(project, request.networkOver(blueprint.Egress))
	v, err := m.startFor(ctx, project, sized, blueprint)
	if err != nil {
		return Record{}, err
	}
	record.ID, record.MachineID, record.CreatedAt = v.ID(), v.ID(), now()
	record.Token = newToken(record.ID)
	record.startTTL(record.CreatedAt)
	if asked.TTL == 0 {
		record.allowHold()
	}
	unlock := m.lockSandbox(record)
	if err := m.recordNew(ctx, v, record); err != nil {
		unlock()
		m.machines.discard(v)
		m.vacate(project, record.Resources)
		return Record{}, err
	}
	m.release(v, record)
	in := m.adopt(record, v.Machine, v.agent)
	if unlock(); request.History != nil {
		m.leaveStep(in, Step{Kind: StartStep})
	} else if err := m.startUpCold(ctx, in, record, blueprint.Startup); err != nil {
		return Record{}, err
	}
	return record, m.checkGroup(ctx, project, record.Group, record)
}

// recordNew first mounts the volumes, so that a bad path fails the create.
func (m *Manager) recordNew(ctx context.Context, v *vessel, record Record) error {
	if len(record.Mounts) > 0 {
		if err := m.mount(v.Machine, record); err != nil {
			return err
		}
	}
	// Not cancelled: a write that was given up on may have happened all the same.
	err := m.config.Store.InsertSandboxes(context.WithoutCancel(ctx), record)
	if err != nil && errdefs.From(err).Code == errdefs.Internal {
		return fmt.Errorf("record the sandbox: %w", err)
	}
	return err
}

func (m *Manager) offer(ctx context.Context, request CreateRequest, isolation string) error {
	err := m.config.Runtime.Offer(ctx, isolation)
	if request.placed && errdefs.Is(err, errdefs.Invalid) {
		return &Declined{errdefs.From(err)}
	}
	return err
}

// startFor returns a machine whose room is counted.
func (m *Manager) startFor(ctx context.Context, project string, request CreateRequest, blueprint TemplateSpec) (v *vessel, err error) {
	if err = m.offer(ctx, request, request.Isolation); err != nil {
		return nil, err
	} else if request.placed {
		err = m.admitNow(project, request.Resources)
	} else {
		err = m.admit(ctx, project, request.Resources)
	}
	if err != nil {
		return nil, err
	}
	if request.Snapshot == "" && request.GPUs > 0 {
		v, err = m.machines.bootCold(ctx, blueprint, request.Resources)
	} else if request.Snapshot == "" {
		v, err = m.obtain(ctx, blueprint.kind(project, request.Resources))
	} else {
		v, err = m.restoreKept(ctx, request.Snapshot, request.FilesOnly, role{shape: request.Resources, defaults: blueprint.Defaults})
	}
	if err != nil {
		m.vacate(project, request.Resources)
	}
	return v, err
}

// takeOrigin fills a request in from the snapshot that it names, if any, and returns the lineage that this gives.
func (m *Manager) takeOrigin(ctx context.Context, project string, request *CreateRequest) ([]ForkPoint, error) {
	if request.Snapshot == "" {
		if request.FilesOnly {
			return nil, errdefs.Field("files_only", "goes only with snapshot")
		}
		return nil, nil
	}
	if request.MaxProcesses != 0 || request.Template != "" || request.Image != "" {
		return nil, errdefs.Field("snapshot", "brings its own template and limit of processes")
	}
	from, err := m.Snapshot(ctx, project, request.Snapshot)
	if err != nil {
		return nil, err
	}
	wanted := request.over(from.Resources)
	wanted.Isolation = cmp.Or(request.Isolation, from.Isolation)
	if err := checkRunsAs(from.Resources, from.HasMemory && !request.FilesOnly, wanted); err != nil {
		return nil, err
	}
	env := make(map[string]string)
	maps.Copy(env, from.Env)
	maps.Copy(env, request.Env)
	request.Snapshot, request.Template, request.Resources, request.Env = from.ID, from.Template, wanted, env
	request.Image, request.defaults = from.Image, from.Defaults
	request.egress = from.Egress
	return []ForkPoint{{Parent: cmp.Or(from.SandboxID, from.ID), Snapshot: from.ID, At: from.CreatedAt}}, nil
}

func (m *Manager) restoreKept(ctx context.Context, name string, filesOnly bool, as role) (*vessel, error) {
	saved, err := m.config.Snapshots.Load(name, filesOnly)
	if err != nil {
		return nil, err
	}
	defer saved.Close()
	vessels, err := m.restoreAll(ctx, saved, 1, as)
	if err != nil {
		return nil, err
	}
	return vessels[0], nil
}

// now is as precise as a store is, so that a record reads back as it was written.
func now() time.Time { return time.Now().UTC().Truncate(time.Microsecond) }

func (m *Manager) awaitPrepared(ctx context.Context) error {
	if m.Ready() == nil {
		return nil
	}
	select {
	case <-m.prepared:
	case <-time.After(m.config.Limits.queueTimeout(ctx)):
	case <-ctx.Done():
	}
	return m.Ready()
}

// release is machines.release for a machine that has become a sandbox's.
func (m *Manager) release(v *vessel, record Record) {
	if len(record.Mounts) > 0 {
		m.tryToMount(v.Machine, record)
	}
	m.tryToTrust(v.agent, record)
	m.machines.release(v)
}
