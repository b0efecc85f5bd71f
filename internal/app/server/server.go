// Package server owns the start and the stop of `ramet serve`: it opens each part in order, connects the parts, and closes them in reverse.
// It also runs `ramet edge` and `ramet node import`.
//
// What differs between a single machine and a node of a fleet is behind the interface deployment.
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"

	"ramet/internal/api"
	"ramet/internal/api/portproxy"
	"ramet/internal/backend"
	"ramet/internal/database"
	"ramet/internal/image/imagecache"
	"ramet/internal/image/template"
	"ramet/internal/network/controller"
	"ramet/internal/project/apikey"
	"ramet/internal/project/audit"
	"ramet/internal/project/events"
	"ramet/internal/project/fairshare"
	"ramet/internal/project/quota"
	"ramet/internal/project/secrets"
	"ramet/internal/project/usage"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/engine"
	"ramet/internal/storage/archive"
	"ramet/internal/storage/artifact"
	"ramet/internal/storage/volume"
	"ramet/internal/sys/cgroup"
	"ramet/internal/sys/host"
	"ramet/internal/sys/jail"
)

// Run serves until ctx ends. Running sandboxes are then left for the next Run.
func Run(ctx context.Context, options Options) (err error) {
	s := &server{options: options, log: options.Log}
	s.deployment = chooseDeployment(s)
	ctx, cancel := s.shutdown.delay(ctx)
	defer cancel()
	defer func() { err = errors.Join(err, s.closers.closeAll()) }()

	for _, step := range []func(context.Context) error{
		s.claimDataDir,
		s.listen,
		s.deployment.openDatabase,
		s.openKeys,
		s.openBackend,
		s.deployment.join,
		s.setAsideUnknown,
		s.placeHelpers,
		s.openAccounting,
		s.openNetwork,
		s.openImages,
		s.openStorage,
		s.openEvents,
		s.openSandboxes,
		s.openAPI,
	} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	if err := s.deployment.start(ctx); err != nil {
		s.engine.Close()
		return err
	}
	s.shutdown.set(func() { s.saveSandboxes(ctx) })
	s.startMaintenance(ctx)
	s.leaveKeyForStarter(ctx)
	return s.serve(ctx)
}

// server holds the parts of one Run. Each group of fields is set by the step that its comment names, and only read afterwards.
type server struct {
	options    Options
	log        *slog.Logger
	deployment deployment
	closers    closers
	shutdown   shutdownHook

	// claimDataDir
	data *dataDir

	// listen
	listener net.Listener
	domain   portproxy.Domain
	tls      *tls.Config // nil for plain HTTP

	// deployment.openDatabase
	db *database.DB

	// openKeys
	keys  *apikey.KeyStore
	vault *secrets.Vault

	// openBackend
	limits  sandbox.Limits
	cgroups *cgroup.Tree
	backend *backend.Runtime
	host    host.Meter
	disk    *fairshare.Disk
	buffers *fairshare.Buffers

	// deployment.join
	cluster cluster

	// setAsideUnknown
	recovered []sandbox.Machine
	tracked   trackedStore

	// placeHelpers
	gatewayJail  jail.Place
	unpackerJail jail.Place

	// openAccounting
	usage *usage.Meter
	audit *audit.Log

	// openNetwork
	network *controller.Service

	// openImages
	templates *template.Catalog
	images    *imagecache.Cache

	// openStorage
	quotas    *quota.Tracker
	volumes   *volume.Service
	artifacts *artifact.Service
	archive   *archive.Archive

	// openEvents
	events *events.Service

	// openSandboxes
	engine *engine.Engine

	// openAPI
	services api.Services
	handler  http.Handler
}
