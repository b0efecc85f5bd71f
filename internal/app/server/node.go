package server

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"ramet/internal/backend"
	"ramet/internal/database"
	"ramet/internal/fleet"
	"ramet/internal/fleet/coordinator"
	"ramet/internal/fleet/fence"
	"ramet/internal/project/secrets"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/engine"
	"ramet/internal/storage/archive"
	"ramet/internal/storage/artifact"
	"ramet/internal/storage/datadir"
	"ramet/internal/storage/sharedstore"
	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/host"
)

// fleetNode is the deployment of a server that shares PostgreSQL and a bucket with other servers.
type fleetNode struct {
	*server
	// node and shared are set by join.
	node   *fleet.Node
	shared *sharedstore.Snapshots
	// coordinator is set by attach.
	coordinator *coordinator.Coordinator
}

func (n *fleetNode) openDatabase(ctx context.Context) error {
	if exists(filepath.Join(n.data.path, datadir.DatabaseFile)) {
		return fmt.Errorf("%s has a single machine's data; move that into the fleet with ramet node import, or use another --data", n.data.path)
	}
	if err := checkFleetOf(ctx, n.data.path, n.options.Fleet.Database); err != nil {
		return err
	}
	err := n.data.withRoom(func() (err error) {
		n.data.tracker, err = datadir.Open(n.data.path, "", n.log)
		return err
	})
	if err != nil {
		return err
	}
	n.db, err = database.OpenPostgres(ctx, n.options.Fleet.Database)
	if err != nil {
		return err
	}
	n.closers.push(n.db.Close)
	return checkFleetKeys(n.options, n.data.path)
}

// checkFleetKeys keeps a node from making keys of its own, which no other node would know.
func checkFleetKeys(options Options, dataDir string) error {
	hasAdminKey := options.AdminKey != "" || exists(KeyFile(dataDir))
	hasSecretsKey := options.SecretsKey != "" || exists(secretsKeyFile(dataDir))
	if !hasAdminKey || !hasSecretsKey {
		return errors.New("a node needs RAMET_API_KEY and RAMET_SECRETS_KEY in its environment, each the same on all nodes")
	}
	return nil
}

func (n *fleetNode) join(ctx context.Context) error {
	id, err := enrol(ctx, n.options, n.data.path, n.db, n.vault)
	if err != nil {
		return err
	}
	n.shared, err = openSharedStore(ctx, n.options, n.db, n.vault, n.host, n.backend)
	if err != nil {
		return err
	}
	n.closers.pushFunc(n.shared.Store.Close)
	watchdog, err := fence.Open(filepath.Join(n.data.path, "fence"), n.cgroups)
	if err != nil {
		return err
	}
	n.closers.push(watchdog.Close)

	options := n.options.Fleet
	options.Name = id.Name
	n.node, err = fleet.Join(ctx, fleet.Config{
		Options: options,
		DiskID:  id.DiskID,
		PeerKey: n.vault.Derive("node link"),
		Store:   n.db.Fleet,
		Fence:   watchdog,
		Log:     n.log,
	})
	if err != nil {
		return err
	}
	n.closers.pushFunc(n.node.Close)
	n.log.Info("joined the fleet as node " + id.Name)

	n.cluster = cluster{
		fleet:     n.node,
		isLeader:  n.node.IsLeader,
		copies:    bucketCopies{n.db, n.backend},
		images:    n.shared.Store.Images(),
		artifacts: artifact.SharedContent{Remote: n.shared.Store.Artifacts()},
		isExposed: true,
	}
	return nil
}

// enrol checks that this server has the fleet's key for secrets, and returns the identity of its data directory.
func enrol(ctx context.Context, options Options, dataDir string, db *database.DB, vault *secrets.Vault) (nodeIdentity, error) {
	fleetID, err := db.Fleet.Enrol(ctx, hex.EncodeToString(vault.Derive("fleet check")))
	if err != nil {
		return nodeIdentity{}, err
	}
	return identify(dataDir, options.Fleet.Name, fleetID)
}

func openSharedStore(ctx context.Context, options Options, db *database.DB, vault *secrets.Vault, machine host.Meter, local *backend.Runtime) (*sharedstore.Snapshots, error) {
	store, err := sharedstore.Open(ctx, sharedstore.Config{
		Options:   options.Bucket,
		Flag:      "--bucket",
		Name:      "the fleet's bucket",
		Remedy:    "give all nodes the same",
		Records:   db.Shared,
		MasterKey: hex.EncodeToString(vault.Derive("bucket")),
		DiskLeft:  spareDisk(machine),
		Log:       options.Log,
	})
	if err != nil {
		return nil, err
	}
	return &sharedstore.Snapshots{
		SnapshotStore: local.Snapshots(),
		Directory:     local.Snapshots().Directory(),
		Local:         local.Snapshots(),
		Store:         store,
		Records:       db.Shared,
		Scratch:       filepath.Join(machine.DataDir, "scratch"),
	}, nil
}

func (*fleetNode) checkImageStore(context.Context) error { return nil }

func (n *fleetNode) attach(_ context.Context, config *engine.Config) error {
	n.shared.Images = n.images
	n.node.Attach(n.shared, n.volumes)
	n.coordinator = coordinator.New(coordinator.Config{
		Fleet:   n.node,
		Records: config.Store,
		Limits:  config.Limits,
		IDs:     sandbox.IDs{Region: config.Region},
		Log:     n.log,
	})
	config.Cluster = n.coordinator
	config.Snapshots = n.shared
	return nil
}

func (n *fleetNode) archiveMover() archive.Mover {
	return bucketArchive{n.coordinator, n.shared, n.db}
}

func (n *fleetNode) start(ctx context.Context) error {
	parts := fleet.Parts{
		Sandboxes: nodeSandboxes{n.coordinator, n.engine},
		Quotas:    n.quotas,
		Profile:   cachedProfile(n.profile),
		Reload: map[string]func(context.Context) error{
			"keys":      n.keys.Reload,
			"quotas":    n.quotas.Reload,
			"templates": n.templates.Reload,
			"ceilings":  n.network.ReloadCeilings,
			"secrets":   n.network.ReloadSecrets,
		},
		LeaderTasks: []fleet.LeaderTask{
			{Start: n.engine.Groups.HoldAll, Stop: n.engine.Groups.DropAll},
			{Start: n.events.Deliver, Stop: n.events.StopDelivering},
		},
	}
	if err := n.node.Start(ctx, parts, n.handler); err != nil {
		return err
	}
	n.closers.pushFunc(n.node.Stop)
	return nil
}

// nodeSandboxes implements fleet.Sandboxes.
type nodeSandboxes struct {
	*coordinator.Coordinator
	engine *engine.Engine
}

func (s nodeSandboxes) Capacity() sandbox.Capacity { return s.engine.Monitor.Capacity() }
func (s nodeSandboxes) Running() []sandbox.Record  { return s.engine.Sandboxes.Running() }

func (s nodeSandboxes) FinishGroups(ctx context.Context) error {
	return s.engine.Groups.FinishDeletions(ctx)
}

// maxAdvertised is how many images, and how many snapshots, a node tells the others that it holds.
const maxAdvertised = 200

func (n *fleetNode) profile() fleet.Profile {
	runtime, _ := backend.RuntimeID() // The back end has opened with this id.
	holds := slices.Concat(n.engine.Specs.BuiltInsHere(), n.images.Recent(maxAdvertised), n.shared.Recent(maxAdvertised))
	for i, name := range holds {
		holds[i] = fleet.HoldKey(name)
	}
	slices.Sort(holds)
	return fleet.Profile{
		Runtime:        runtime,
		Isolations:     n.backend.Isolations(),
		CPUFeatures:    backend.CPUFeatures(),
		SnapshotFormat: snapshot.Version,
		Holds:          holds,
	}
}

// cachedProfile keeps each profile for a hundred times as long as it took to build, so that a long listing is made seldom.
func cachedProfile(build func() fleet.Profile) func() fleet.Profile {
	var mu sync.Mutex
	var profile fleet.Profile
	var freshUntil time.Time
	return func() fleet.Profile {
		mu.Lock()
		defer mu.Unlock()
		if began := time.Now(); began.After(freshUntil) {
			profile = build()
			freshUntil = began.Add(100 * time.Since(began))
		}
		return profile
	}
}

func (n *fleetNode) maintenanceJobs() []job {
	started := time.Now()
	shareBase := func(ctx context.Context) error {
		// The leader goes first, since its base template may be the same as this node's.
		if !n.node.IsLeader() && time.Since(started) < 5*time.Minute {
			return nil
		}
		return n.shareBaseTemplate(ctx)
	}
	// A running sandbox may still have to fetch data of an image that no record names any more.
	hold := func(ctx context.Context) error { return holdImages(ctx, n.cluster.images, n.images, nil) }
	withinGrace := n.options.Bucket.Grace / 4
	return []job{
		{what: "share the base template", every: min(withinGrace, time.Minute), run: shareBase},
		{what: "keep this node's images in the bucket", every: min(withinGrace, time.Hour), run: hold},
		{what: "clear up the bucket", every: min(withinGrace, time.Hour), run: n.shared.Store.Collect, leaderOnly: true},
		{what: "clear up the copies of snapshots", every: min(withinGrace, time.Minute), run: n.shared.Evict},
	}
}

// shareBaseTemplate uploads the runtime and the base image ahead of time, so that the first pause does not have to.
func (n *fleetNode) shareBaseTemplate(ctx context.Context) error {
	runtime, _ := backend.RuntimeID() // The back end has opened with this id.
	base, err := n.engine.Specs.BuiltIn(ctx, sandbox.BaseTemplate)
	if err != nil {
		return err
	}
	runtimeErr := n.shared.ShareRuntime(ctx, runtime)
	imageErr := n.images.Share(ctx, "", filepath.Base(base.Image))
	return errors.Join(runtimeErr, imageErr)
}

func (n *fleetNode) evacuate(ctx context.Context) {
	drained, err := n.node.Leave(ctx)
	n.log.Info("drained", "moved", len(drained.Moved), "stayed", len(drained.Stayed), "error", err)
}
