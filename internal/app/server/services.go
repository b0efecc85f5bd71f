package server

import (
	"context"
	"errors"
	"path/filepath"

	"golang.org/x/sys/unix"

	"ramet/internal/api"
	"ramet/internal/api/access"
	"ramet/internal/api/metrics"
	"ramet/internal/api/portproxy"
	"ramet/internal/api/router"
	"ramet/internal/image/imagecache"
	"ramet/internal/image/template"
	"ramet/internal/network/controller"
	"ramet/internal/project/audit"
	"ramet/internal/project/events"
	"ramet/internal/project/usage"
	"ramet/internal/storage/backup"
	"ramet/internal/storage/diskusage"
)

// openAccounting opens the usage meter and the audit log.
func (s *server) openAccounting(ctx context.Context) (err error) {
	s.usage, err = usage.Open(ctx, s.db.Usage, s.options.Rates)
	if err != nil {
		return err
	}
	s.audit = audit.New(s.db.Audit)
	s.closers.pushFunc(s.flushAccounting)
	return nil
}

func (s *server) flushAccounting() {
	ctx := context.Background()
	usageErr := s.usage.Flush(ctx)
	auditErr := s.flushAudit(ctx)
	if err := errors.Join(usageErr, auditErr); err != nil {
		s.log.Error("the last of the usage or the audit log is lost", "error", err)
	}
}

func (s *server) flushAudit(ctx context.Context) error { return s.audit.Flush(ctx) }

func (s *server) openNetwork(ctx context.Context) (err error) {
	options := s.options.Network
	options.MemoryMiB = s.gatewayMemoryMiB()
	s.network, err = controller.Open(ctx, controller.Config{
		Options: options,
		Store:   s.db.Network,
		Vault:   s.vault,
		Log:     s.log,
		Jail:    s.gatewayJail,
		APIPort: s.port(),
		Count:   s.usage.CountTraffic,
	})
	if err != nil {
		return err
	}
	s.closers.push(s.network.Close)
	return nil
}

// openImages opens the catalog of templates and the cache of images.
func (s *server) openImages(ctx context.Context) (err error) {
	s.templates, err = template.Open(ctx, s.db.Templates)
	if err != nil {
		return err
	}
	s.images, err = imagecache.Open(imagecache.Config{
		Options:   withImageDefaults(s.options.Images, s.data.path),
		Dir:       filepath.Join(s.data.path, "images"),
		Store:     s.db.Images,
		Unpackers: s.unpackerJail,
		Transport: s.network.Transport,
		Log:       s.log,
		Relieve:   func(path string) { s.engine.Pools.ForgetIdleTemplates(path) },
		Needs:     s.imageNeeds,
		Remote:    s.cluster.images,
		Disk:      s.disk,

		IsRemoteOptional: s.cluster.areImagesLocal,
	})
	if err != nil {
		return err
	}
	s.closers.push(s.images.Close)
	s.closers.pushFunc(s.templates.Close) // Builds use the cache, so they end first.
	s.disk.Count(s.images.DiskHeldBy)
	if err := s.deployment.checkImageStore(ctx); err != nil {
		return err
	}
	if err := s.startFetcher(); err != nil {
		return err
	}
	s.backend.WritePlainDataWith(func(image string) error { return s.images.WritePlainData(ctx, image) })
	s.backend.Snapshots().FetchImagesWith(func(image string) (func(), error) { return s.fetchImage(ctx, image) })
	s.backend.Snapshots().RebuildImagesWith(func(project, image string) (func(), error) { return s.rebuildImage(ctx, project, image) })
	return nil
}

func withImageDefaults(options imagecache.Options, dataDir string) imagecache.Options {
	if options.BudgetMiB == 0 {
		var disk unix.Statfs_t
		_ = unix.Statfs(dataDir, &disk) // The directory has just been opened.
		options.BudgetMiB = int(int64(disk.Blocks)*disk.Bsize>>20) / 4
	}
	if options.MaxImageMiB == 0 {
		options.MaxImageMiB = 64 << 10
	}
	return options
}

// neededImages returns the images that sandboxes, snapshots and templates use, and whether that list is sure to be whole.
func (s *server) neededImages() (images []string, isComplete bool) {
	images, isComplete = s.backend.Snapshots().ImagesInUse()
	return append(images, s.templates.Images()...), isComplete
}

func (s *server) openEvents(ctx context.Context) error {
	s.events = events.New(ctx, events.Config{
		Store:     s.db.Events,
		Vault:     s.vault,
		Keys:      s.keys,
		Transport: s.network.Transport,
		Log:       s.log,
	})
	s.closers.pushFunc(s.events.Close)
	return nil
}

// openAPI gives all the parts to the front ends, and makes the handler of the server's port.
func (s *server) openAPI(context.Context) error {
	mover := s.deployment.archiveMover()
	s.services = api.Services{
		Engine:       s.engine,
		Network:      s.network,
		Images:       s.images,
		Templates:    s.templates,
		Keys:         s.keys,
		Vault:        s.vault,
		Quotas:       s.quotas,
		Buffers:      s.buffers,
		Volumes:      s.volumes,
		Artifacts:    s.artifacts,
		Archive:      mover,
		Fleet:        s.cluster.fleet,
		Events:       s.events,
		Audit:        s.audit,
		Usage:        s.usage,
		UsageSources: s.usageSources(),
		MetricsKey:   s.options.MetricsKey,
		Domain:       s.domain,
		Region:       s.options.Region,
		Log:          s.log,
		Public: portproxy.PublicPolicy{
			Network:   s.network,
			Exposed:   s.cluster.isExposed || portproxy.IsExposed(s.listener.Addr(), s.domain),
			ByDefault: s.options.E2BPublicPorts,
		},
		Access: &access.Issuer{
			Keys:           s.keys,
			Secret:         s.vault.Derive("tokens"),
			IsFirstRelease: s.cluster.fleet.IsFirstRelease,
		},
		Metrics: metrics.New(metrics.Sources{
			Store:   s.db.Sandboxes,
			Monitor: s.engine.Monitor,
			Quotas:  s.quotas,
			Usage:   s.usage,
			Events:  s.events,
			Archive: mover,
			Images:  s.images,
		}),
		DiskUsage: diskusage.New(diskusage.Config{
			DataDir:   s.data.path,
			DB:        s.db,
			Backend:   s.backend,
			Engine:    s.engine,
			Images:    s.images,
			Templates: s.templates,
			Volumes:   s.volumes,
		}),
		Backups: &backup.Source{
			DataDir:    s.data.path,
			Store:      s.db,
			Sandboxes:  s.engine.Snapshots,
			Snapshots:  s.backend.Snapshots().Directory(),
			Images:     s.neededImages,
			Volumes:    s.volumes,
			Archive:    s.archive,
			ImageCache: s.images,
		},
	}
	routes := router.New(s.services)
	s.closers.pushFunc(routes.Close)
	s.handler = routes.Front(routes)
	return nil
}
