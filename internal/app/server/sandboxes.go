package server

import (
	"cmp"
	"context"
	"path/filepath"
	"time"

	"ramet/internal/image/build/frontend"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/engine"
	"ramet/internal/storage/spool"
)

// openSandboxes takes over the sandboxes that the last server has left running.
// It pushes no closer, because the sandboxes are closed in the middle of stopping the web server; see serve.
func (s *server) openSandboxes(ctx context.Context) (err error) {
	config := engine.Config{
		Runtime:       recoveredBackend{s.backend, s.recovered},
		Snapshots:     s.archive,
		Templates:     builtInTemplates(s.data.path, s.images.NewPinSet(""), s.reportProgress),
		Catalog:       s.templates,
		Gateway:       s.network,
		Volumes:       s.volumes,
		Store:         s.tracked.sandboxes(),
		Host:          s.host,
		Limits:        s.limits,
		Quotas:        s.quotas,
		Disk:          s.disk,
		Buffers:       s.buffers,
		Spool:         spool.NewDir(filepath.Join(s.data.path, "scratch"), s.disk),
		Meter:         s.usage,
		PoolSize:      s.options.PoolSize,
		PoolMemoryMiB: cmp.Or(s.options.PoolMemoryMiB, s.limits.MemoryMiB/4),
		SilenceLimit:  s.options.SilenceLimit,
		Region:        s.options.Region,
		NodePrice:     s.options.Fleet.Price,
		Log:           s.log,
	}
	if err := s.deployment.attach(ctx, &config); err != nil {
		return err
	}
	s.engine, err = engine.Open(ctx, config)
	if err != nil {
		return err
	}
	s.volumes.ReleaseAbandoned(s.backend.IsRunning)
	s.templates.Start(s.images, buildSandboxes{Engine: s.engine, gateway: s.network}, frontend.NewConverter(s.unpackerJail))
	return nil
}

// recoveredBackend is a back end whose machines setAsideUnknown has already recovered.
type recoveredBackend struct {
	sandbox.Runtime
	machines []sandbox.Machine
}

func (b recoveredBackend) Recover() ([]sandbox.Machine, error) { return b.machines, nil }

// reportProgress shows a step of a long build in the log and in the health check.
func (s *server) reportProgress(step string) {
	s.engine.Pools.SetProgress(step)
	s.log.Info(step)
}

// prepareSandboxes returns once sandboxes can be created. It waits out a full disk.
// The server goes on serving meanwhile, since a delete may be what frees the disk.
func (s *server) prepareSandboxes(ctx context.Context) error {
	for {
		err := s.engine.Pools.Prepare(ctx)
		if err == nil || ctx.Err() != nil || s.host.DiskLeft() >= 0 {
			return err
		}
		const full = "the host's disk is full, so no sandbox can start; reads and deletes work, so delete snapshots, paused sandboxes or volumes, or free other space"
		s.log.Error(full, "error", err)
		s.engine.Pools.SetProgress(full)
		tellSystemdReady()
		for s.host.DiskLeft() < 0 {
			select {
			case <-time.After(250 * time.Millisecond):
			case <-ctx.Done():
				return err
			}
		}
		s.engine.Pools.SetProgress("starting")
	}
}
