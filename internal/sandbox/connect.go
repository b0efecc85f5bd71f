package sandbox

import (
	"cmp"
	"context"
)

// ConnectRequest asks for a running sandbox with some new settings. It leaves what is nil or zero as it is.
type ConnectRequest struct {
	// Its TTL can only lengthen the life of one that runs already.
	ResumeRequest
	CPUs, MemoryMiB int
	// Settings go only with a resume. For a sandbox that runs already, they are a fault.NotFound error.
	Settings *ResumeSettings
}

// ResumeSettings replace those that a sandbox was paused with.
type ResumeSettings struct {
	Idle       Idle
	Persistent bool
	// NetworkDisabled stays as it is if nil.
	NetworkDisabled *bool
}

// Connect resumes a sandbox if need be, and changes it. It does all of that, or if it fails nothing.
func (m *Manager) Connect(ctx context.Context, project, id string, request ConnectRequest) (record Record, resumed bool, err error) {
	if err := checkTTL(cmp.Or(request.TTL, DefaultTTL)); err != nil {
		return Record{}, false, err
	}
	ctx, done, err := m.beginRequest(ctx)
	if err != nil {
		return Record{}, false, err
	}
	defer done()
	err = m.change(ctx, project, id, func(in *instance) error {
		err := m.connectRunning(in, request)
		record = in.record
		return err
	}, func(paused Record) (err error) {
		record, err = m.connectPaused(ctx, paused, request)
		resumed = err == nil
		return err
	})
	return record, resumed, err
}

func (r ConnectRequest) size() Resources { return Resources{CPUs: r.CPUs, MemoryMiB: r.MemoryMiB} }

func (m *Manager) connectPaused(ctx context.Context, paused Record, request ConnectRequest) (Record, error) {
	if err := m.config.Limits.checkResize(paused.Resources, request.size().over(paused.Resources)); err != nil {
		return Record{}, err
	}
	resume := request.ResumeRequest
	resume.size = request.size()
	if settings := request.Settings; settings != nil {
		if err := settings.Idle.check(); err != nil {
			return Record{}, err
		}
		paused.Idle = settings.Idle
		paused.Persistent = settings.Persistent
		paused.Network.Disabled = *cmp.Or(settings.NetworkDisabled, &paused.Network.Disabled)
	}
	return m.resumeLocked(ctx, paused, resume)
}

func (m *Manager) connectRunning(in *instance, request ConnectRequest) error {
	if request.Settings != nil {
		return errNotPaused(in)
	}
	record := in.record
	record.Resources = request.size().over(record.Resources)
	if err := m.config.Limits.checkResize(in.record.Resources, record.Resources); err != nil {
		return err
	}
	if request.TTL != 0 && request.TTL > record.timeLeft() {
		record.setTTL(request.TTL)
		record.startTTL(now())
	}
	defer in.expiry.Reset(0)
	if record.Resources != in.record.Resources {
		return m.resizeLocked(in, record)
	}
	if err := m.update(&record); err != nil {
		return err
	}
	m.setRecord(in, record)
	return nil
}
