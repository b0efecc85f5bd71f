package server

import (
	"context"

	"ramet/internal/fleet"
	"ramet/internal/image/imagecache"
	"ramet/internal/sandbox/engine"
	"ramet/internal/storage/archive"
	"ramet/internal/storage/artifact"
)

// deployment is all that differs between a singleMachine and a fleetNode. A server calls the methods in this order.
type deployment interface {
	// openDatabase sets the server's db, and the tracker of its data directory.
	// It refuses a database that is not the directory's before it changes either.
	openDatabase(ctx context.Context) error
	// join sets the server's cluster.
	join(ctx context.Context) error
	// checkImageStore comes before the last server's fetcher is replaced, which a start with the wrong store must leave alone.
	checkImageStore(ctx context.Context) error
	// attach completes the configuration of the sandboxes, just before they are opened.
	attach(ctx context.Context, config *engine.Config) error
	// archiveMover returns what serves the archive's routes.
	archiveMover() archive.Mover
	// start begins the work for other nodes, once the API is there.
	start(ctx context.Context) error
	// maintenanceJobs returns the periodic jobs that only this kind of server has.
	maintenanceJobs() []job
	// evacuate migrates sandboxes to other hosts, because this host is going down.
	evacuate(ctx context.Context)
}

// cluster is what a server shares with other servers.
type cluster struct {
	fleet fleet.Service
	// isLeader reports whether this server does the work that only one server of a cluster may do.
	isLeader func() bool
	// copies says what of the data directory exists elsewhere too.
	copies remoteCopies
	// images is how the nodes exchange the files of images.
	images imagecache.Remote
	// areImagesLocal says that only this server uses its images, so that it works on while their store is down.
	areImagesLocal bool
	// artifacts keeps the data of artifacts.
	artifacts artifact.ContentStore
	// isExposed says that requests from other machines arrive whatever address the server listens on.
	isExposed bool
}

// chooseDeployment is the one place where a server asks whether it is in a fleet.
func chooseDeployment(s *server) deployment {
	if s.options.Fleet.Database == "" {
		return &singleMachine{server: s}
	}
	return &fleetNode{server: s}
}
