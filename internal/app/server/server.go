// Package server wires the parts of `ramet serve` together.
package server

import (
	"cmp"
	"context"
	"errors"
	"net"
	"path/filepath"

	"ramet/internal/api"
	"ramet/internal/api/access"
	"ramet/internal/api/metrics"
	"ramet/internal/api/portproxy"
	"ramet/internal/backend"
	"ramet/internal/backend/gpu"
	"ramet/internal/image/builtin"
	"ramet/internal/image/imagecache"
	"ramet/internal/image/template"
	"ramet/internal/network/controller"
	"ramet/internal/project/audit"
	"ramet/internal/project/events"
	"ramet/internal/project/fairshare"
	"ramet/internal/project/quota"
	"ramet/internal/project/usage"
	"ramet/internal/sandbox"
	"ramet/internal/storage/archive"
	"ramet/internal/storage/backup"
	"ramet/internal/storage/spool"
	"ramet/internal/sys/host"
)

// Run serves until ctx ends. Running sandboxes are then left for the next Run.
func Run(ctx context.Context, options Options) (err error) {
	if err := checkHost(options); err != nil {
		return err
	}
	data, err := lockDataDir(options.DataDir)
	if err != nil {
		return err
	}
	also := func(closer func() error) { err = errors.Join(err, closer()) }
	defer also(data.Close)
	var last farewell
	ctx, stop := last.after(ctx)
	defer stop()
	listener, err := net.Listen("tcp", options.Listen)
	if err != nil {
		return err
	}
	defer listener.Close()
	port := listener.Addr().(*net.TCPAddr).AddrPort().Port()
	domain, err := portproxy.ParseDomain(options.Domain, options.TLS.enabled(), port)
	if err != nil {
		return err
	}
	secured, stopRenewing, err := options.TLS.config(ctx, domain.Name, data.path, options.Log)
	if err != nil {
		return err
	}
	defer stopRenewing()

	records, err := openRecords(ctx, options, data)
	if err != nil {
		return err
	}
	defer also(records.Close)
	ring, vault, err := openKeys(ctx, options, data.path, records)
	if err != nil {
		return err
	}

	gpus, err := gpu.Open(options.GPUs, filepath.Join(data.path, "gpus"))
	if err != nil {
		return err
	}
	defer gpus.Close()
	limits := withHostDefaults(options.Limits)
	limits.GPUs, limits.NoGPUs = gpus.Count(), gpus.Lacking
	budget := int64(limits.MemoryMiB) << 20
	cgroups, err := openCgroups(options, data.path, budget)
	if err != nil {
		return err
	}
	defer also(cgroups.RemoveIfEmpty)
	var manager *sandbox.Manager
	progress := func(step string) {
		manager.SetProgress(step)
		options.Log.Info(step)
	}
	machines, err := backend.Open(data.path, cgroups, backend.MicroVMOptions{
		Accel: options.MicroVMAccel, ProbeTimeout: options.SilenceLimit / 3,
		Kit: func(ctx context.Context) (string, error) {
			return fromRecipe(ctx, "the microVMs' kit", builtin.MicroVMKit, progress)
		},
	}, gpus)
	if err != nil {
		return err
	}
	defer also(machines.Close)
	if err := machines.Revoke(options.RevokedRuntimes); err != nil {
		return err
	}
	machine := host.Meter{Sandboxes: cgroups.Sandboxes, MemoryBytes: budget, DataDir: data.path}
	disk := fairshare.NewDisk(machine.DiskLeft)
	buffers := newBuffers(options.BufferMiB)
	node, err := join(ctx, options, records, vault, machine, machines, cgroups)
	if err != nil {
		return err
	}
	defer also(node.close)
	recovered, stopFreeing, err := setAsideUnknown(ctx, data, records, machines, node, options.Log)
	if err != nil {
		return err
	}
	defer stopFreeing()
	defer data.tracker.Close()
	tracked := trackedStore{records, data.tracker}
	if options.Network.MemoryMiB == 0 {
		options.Network.MemoryMiB = 1024 + limits.MemoryMiB/16
	}
	gateway, unpackers, err := helperPlaces(data.path, cgroups, options.Network.MemoryMiB)
	if err != nil {
		return err
	}
	meter, err := usage.Open(ctx, records.Usage, options.Rates)
	if err != nil {
		return err
	}
	trail := audit.New(records.Audit)
	defer flushAtLast(options.Log, meter, trail)
	outside, err := controller.Open(ctx, controller.Config{
		Options: options.Network, Store: records.Network, Vault: vault, Log: options.Log, Jail: gateway, APIPort: port, Count: meter.CountTraffic,
	})
	if err != nil {
		return err
	}
	defer also(outside.Close)
	catalog, err := template.Open(ctx, records.Templates)
	if err != nil {
		return err
	}
	neededImages := func() ([]string, bool) {
		kept, sure := machines.Snapshots().ImagesInUse()
		return append(kept, catalog.Images()...), sure
	}
	images, err := imagecache.Open(imagecache.Config{
		Options: withImageDefaults(options.Images, data.path), Dir: filepath.Join(data.path, "images"), Store: records.Images, Unpackers: unpackers,
		Transport: outside.Transport, Log: options.Log, Relieve: func(path string) { manager.ForgetIdleTemplates(path) },
		Needed: neededImages, Remote: node.images(), Disk: disk,
	})
	if err != nil {
		return err
	}
	defer also(images.Close)
	disk.Count(images.DiskHeldBy)
	defer catalog.Close()
	quotas, err := quota.Open(ctx, records.Quotas)
	if err != nil {
		return err
	}
	kept, err := openStorage(ctx, options, machine, disk, tracked, vault, quotas, machines, node)
	if err != nil {
		return err
	}
	defer also(kept.close)
	news := events.New(ctx, events.Config{Store: records.Events, Vault: vault, Keys: ring, Transport: outside.Transport, Log: options.Log})
	defer news.Close()
	config := sandbox.Config{
		Templates: builtInTemplates(data.path, progress),
		Snapshots: kept.archive, Gateway: outside, Catalog: catalog, Store: tracked.sandboxes(), Log: options.Log, Limits: limits, SilenceLimit: options.SilenceLimit,
		Quotas: quotas, PoolSize: options.PoolSize, PoolMemoryMiB: cmp.Or(options.PoolMemoryMiB, limits.MemoryMiB/4),
		Disk: disk, Buffers: buffers, Spool: spool.NewDir(filepath.Join(data.path, "scratch"), disk),
		Host: machine, Volumes: kept.volumes, Meter: meter, Region: options.Region, NodePrice: options.Fleet.Price,
	}
	if node != nil {
		node.Attach(node.snapshots, kept.volumes)
		config.Fleet, config.Snapshots, node.snapshots.Images = node.Node, node.snapshots, images
	} else if err := news.Deliver(ctx); err != nil {
		return err
	}
	config.Runtime = recoveredBackend{machines, recovered}
	if manager, err = sandbox.Open(ctx, config); err != nil {
		return err
	}
	kept.volumes.ReleaseAbandoned(machines.IsRunning)
	catalog.Start(images, manager)
	var archive archive.Mover = kept.archive
	if node != nil {
		archive = bucketArchive{manager, node.snapshots, records}
	}
	services := api.Services{
		Sandboxes: manager, Network: outside, Images: images, Templates: catalog, Keys: ring, Vault: vault, Quotas: quotas, Domain: domain, Region: options.Region, Log: options.Log,
		Volumes: kept.volumes, Artifacts: kept.artifacts, Archive: archive, Events: news, Audit: trail, Usage: meter, Buffers: buffers,
		UsageSources: kept.usageSources(records, manager, outside), MetricsKey: options.MetricsKey,
		Public:  portproxy.PublicPolicy{Network: outside, Exposed: node != nil || portproxy.IsExposed(listener.Addr(), domain), ByDefault: options.E2BPublicPorts},
		Access:  &access.Issuer{Keys: ring, Secret: vault.Derive("tokens")},
		Metrics: metrics.New(metrics.Sources{Store: records.Sandboxes, Sandboxes: manager, Quotas: quotas, Usage: meter, Events: news, Archive: archive}),
		Backups: &backup.Source{DataDir: data.path, Store: records, Sandboxes: manager, Shelf: machines.Snapshots().Shelf(), Images: neededImages, Volumes: kept.volumes, Archive: kept.archive},
	}
	if node != nil {
		services.Fleet = node.Node
		services.Access.IsFirstRelease = node.IsFirstRelease
	}
	routes := newRouter(services)
	defer routes.Close()
	handler := routes.front(routes)
	if node != nil {
		if err := node.start(ctx, services, handler); err != nil {
			manager.Close()
			return err
		}
		defer node.Stop()
	}
	last.saveSandboxes(ctx, options, manager, node)
	defer keepUp(ctx, options, records, services, kept.archive, data.reserve, node)()
	if secured == nil && options.Starter != nil {
		if file, err := options.Starter.leaveKey(ctx, ring, listener.Addr()); err != nil {
			options.Log.Warn("cannot leave a key in "+file, "error", err)
		} else {
			options.Log.Info("the programs of " + options.Starter.Name + " find this server and a key in " + file)
		}
	}
	return serve(ctx, announce(listener, secured, options.Log), handler, manager, machine.DiskLeft, options.Log)
}
