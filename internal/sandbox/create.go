package sandbox

import (
	"cmp"
	"maps"
	"time"

	"ramet/internal/sys/errdefs"
)

// CreateRequest asks for a sandbox. A zero field takes its default. See Fingerprint before you change a field.
type CreateRequest struct {
	Source
	// Spec, if set, takes the place of Source, which then only labels the sandbox.
	Spec *TemplateSpec `json:"-"`
	Resources
	Env        map[string]string
	Labels     map[string]string
	TTL        time.Duration
	Idle       Idle
	Name       string
	Persistent bool
	// Snapshot is one to start from, in place of the template. FilesOnly leaves out its memory.
	Snapshot  string
	FilesOnly bool
	Group     string
	Network   Network
	// OwnRules is for protocols that ask for the whole internet without an allow list. Network then inherits no rules.
	OwnRules bool    `json:",omitzero"`
	Mounts   []Mount `json:",omitempty"`
	// History is off if nil. Its zero fields take their defaults.
	History *Retention
	// IdempotencyKey makes a repeated request return the first one's sandbox.
	IdempotencyKey string
	Attempt        Attempt `json:"-"`
}

// Attempt marks a create whose caller has other regions to try.
type Attempt struct {
	// ID lets the caller withdraw the create, if that also has an idempotency key.
	ID string
	// QueueTimeout, if set, shortens the wait for room.
	QueueTimeout time.Duration
}

// QueueTimeout is how long the create may wait for room.
func (r *CreateRequest) QueueTimeout(limits Limits) time.Duration {
	if r.Attempt.QueueTimeout > 0 {
		return min(r.Attempt.QueueTimeout, limits.QueueTimeout)
	}
	return limits.QueueTimeout
}

// Normalize fills in the defaults, and refuses what no amount of waiting would allow.
func (r *CreateRequest) Normalize(limits Limits) error {
	if r.Image != "" && r.Template != "" {
		return errdefs.Field("image", "does not go with template")
	}
	if r.UseEntrypoint && (r.Image == "" || r.Snapshot != "") {
		return errdefs.Field("use_entrypoint", "goes only with image; a template takes it when it is built")
	}
	r.fillDefaults(limits)
	if err := r.History.check(); err != nil {
		return err
	}
	if err := r.checkSource(); err != nil {
		return err
	}
	if err := r.checkSize(limits); err != nil {
		return err
	}
	return r.checkSettings()
}

func (r *CreateRequest) checkSource() error {
	if err := CheckIsolation("isolation", r.Isolation); err != nil {
		return err
	}
	if err := CheckRange("template", len(r.Template), 0, 200); err != nil {
		return err
	}
	return CheckRange("image", len(r.Image), 0, 4096)
}

func (r *CreateRequest) checkSize(limits Limits) error {
	largest := limits.Largest()
	if err := CheckRange("cpus", r.CPUs, 1, largest.CPUs); err != nil {
		return err
	}
	if err := CheckRange("memory_mib", r.MemoryMiB, MinMemoryMiB, largest.MemoryMiB); err != nil {
		return err
	}
	if err := CheckRange("disk_mib", r.DiskMiB, MinDiskMiB, limits.largestDisk()); err != nil {
		return err
	}
	if err := CheckRange("max_processes", r.MaxProcesses, MinProcesses, min(processesPerMiB*r.MemoryMiB, MaxProcesses)); err != nil {
		return err
	}
	return r.checkGPUs(limits)
}

func (r *CreateRequest) checkSettings() error {
	if err := CheckTTL(r.TTL); err != nil {
		return err
	}
	if err := r.Idle.Check(); err != nil {
		return err
	}
	if err := CheckLabels(r.Labels); err != nil {
		return err
	}
	if err := CheckName(r.Name); err != nil {
		return err
	}
	return CheckEnv(r.Env)
}

func (r *CreateRequest) fillDefaults(limits Limits) {
	if r.Image == "" {
		r.Template = cmp.Or(r.Template, BaseTemplate)
	}
	defaults := limits.DefaultResources()
	r.Isolation = cmp.Or(r.Isolation, defaults.Isolation)
	r.TTL = cmp.Or(r.TTL, limits.DefaultTTL, DefaultTTL)
	r.CPUs = cmp.Or(r.CPUs, defaults.CPUs)
	r.MemoryMiB = cmp.Or(r.MemoryMiB, defaults.MemoryMiB)
	r.DiskMiB = cmp.Or(r.DiskMiB, defaults.DiskMiB)
	r.MaxProcesses = cmp.Or(r.MaxProcesses, min(r.MemoryMiB, MaxProcesses))
	if r.History != nil {
		// The caller's own value stays as it was, since it goes into the fingerprint.
		r.History = &Retention{Steps: cmp.Or(r.History.Steps, DefaultSteps), MiB: cmp.Or(r.History.MiB, DefaultHistoryMiB)}
	}
}

func (r *CreateRequest) checkGPUs(limits Limits) error {
	switch {
	case r.GPUs == 0:
		return nil
	case r.Isolation != GVisor:
		return errdefs.Field("gpus", "need the isolation %s", GVisor)
	case r.History != nil:
		return errdefs.Field("history", "does not go with gpus, since a step has the sandbox's memory")
	case r.GPUs > 0 && limits.GPUs == 0:
		return errdefs.Field("gpus", "this server has none: %s", limits.NoGPUs)
	}
	return CheckRange("gpus", r.GPUs, 0, limits.GPUs)
}

// CheckSnapshotFields refuses the fields that need a snapshot without one, and those that a snapshot brings with one.
func (r *CreateRequest) CheckSnapshotFields() error {
	if r.Snapshot == "" && r.FilesOnly {
		return errdefs.Field("files_only", "goes only with snapshot")
	}
	if r.Snapshot != "" && (r.MaxProcesses != 0 || r.Template != "" || r.Image != "") {
		return errdefs.Field("snapshot", "brings its own template and limit of processes")
	}
	return nil
}

// InheritFrom fills the request in from the snapshot that it names.
func (r *CreateRequest) InheritFrom(origin SnapshotRecord) error {
	wanted := r.Over(origin.Resources)
	wanted.Isolation = cmp.Or(r.Isolation, origin.Isolation)
	check := origin.CheckFilesRunAs
	if origin.HasMemory && !r.FilesOnly {
		check = origin.CheckMemoryRunsAs
	}
	if err := check(wanted); err != nil {
		return err
	}
	env := make(map[string]string)
	maps.Copy(env, origin.Env)
	maps.Copy(env, r.Env)
	r.Snapshot = origin.ID
	r.Template = origin.Template
	r.Image = origin.Image
	r.Resources = wanted
	r.Env = env
	return nil
}

// NetworkOver returns the settings of a sandbox that starts from state which has run under some rules.
func (r *CreateRequest) NetworkOver(inherited Egress) Network {
	if r.OwnRules {
		inherited = Egress{Limits: inherited.Limits}
	}
	return r.Network.Inheriting(inherited)
}
