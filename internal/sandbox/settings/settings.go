// Package settings changes a running or paused sandbox's lifetime, labels, size, network and mounts.
// Each change reaches both the record and the machine, or neither.
package settings

import (
	"context"
	"time"

	"ramet/internal/project/quota"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/checkpoint"
	"ramet/internal/sandbox/instance"
	"ramet/internal/sandbox/lifecycle"
)

// Cluster is what a change of settings needs of the other nodes, if there are any.
type Cluster interface {
	// CheckAffinity returns a *sandbox.Declined error if a sandbox's volumes or its link are on another node.
	CheckAffinity(ctx context.Context, record sandbox.Record) error
	// PullToVolumes brings a sandbox to this node, which has the volumes that it is about to mount.
	PullToVolumes(ctx context.Context, project, id string, wanted []sandbox.Mount) error
	// HandOff has the best node resume a sandbox that was paused for a migration.
	HandOff(paused sandbox.Record)
}

// Config is what a Service is made from.
type Config struct {
	Sandboxes   *instance.Registry
	Attachments *instance.Attachments
	Lifecycle   *lifecycle.Manager
	Checkpoints *checkpoint.Store
	Cluster     Cluster
	Gateway     sandbox.Gateway
	Quotas      *quota.Tracker
	Limits      sandbox.Limits
	Timeouts    sandbox.Timeouts
}

// Service has no state of its own.
type Service struct {
	Config
}

// New returns a service.
func New(config Config) *Service {
	return &Service{Config: config}
}

// Update is a change to a sandbox's lifetime or labels. It leaves what is nil or zero as it is.
type Update struct {
	// TTL counts from now, or for a paused sandbox from its resume.
	TTL time.Duration
	// OnlyLonger leaves a deadline that is later than TTL.
	OnlyLonger bool
	Labels     map[string]string
	Idle       *sandbox.Idle
	// DeletePausedAfter changes only that part of Idle.
	DeletePausedAfter *time.Duration
}

// Update changes only the record.
func (s *Service) Update(ctx context.Context, project, id string, update Update) (sandbox.Record, error) {
	if err := update.check(); err != nil {
		return sandbox.Record{}, err
	}
	return s.Sandboxes.Edit(ctx, project, id, update.apply)
}

func (u Update) check() error {
	if err := sandbox.CheckTTL(u.TTL); err != nil {
		return err
	}
	if err := sandbox.CheckLabels(u.Labels); err != nil {
		return err
	}
	if u.Idle != nil {
		if err := u.Idle.Check(); err != nil {
			return err
		}
	}
	if u.DeletePausedAfter != nil {
		return sandbox.Idle{DeletePausedAfter: *u.DeletePausedAfter}.Check()
	}
	return nil
}

func (u Update) apply(record *sandbox.Record) {
	if u.TTL != 0 && (!u.OnlyLonger || u.TTL > record.TimeLeft()) {
		record.SetTTL(u.TTL)
		record.StartTTL(sandbox.Now())
	}
	if u.Labels != nil {
		record.Labels = u.Labels
	}
	if u.Idle != nil {
		record.Idle = *u.Idle
	}
	if u.DeletePausedAfter != nil {
		record.Idle.DeletePausedAfter = *u.DeletePausedAfter
	}
}
