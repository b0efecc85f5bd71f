package server

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"net/http"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"ramet/internal/api"
	"ramet/internal/backend"
	"ramet/internal/database"
	"ramet/internal/fleet"
	"ramet/internal/fleet/fence"
	"ramet/internal/image/imagecache"
	"ramet/internal/project/secrets"
	"ramet/internal/sandbox"
	"ramet/internal/storage/artifact"
	"ramet/internal/storage/sharedstore"
	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/cgroup"
	"ramet/internal/sys/host"
)

func (o *Options) inFleet() bool { return o.Fleet.Database != "" }

// membership is what only a node has.
type membership struct {
	runtime *backend.Runtime
	*fleet.Node
	fence     *fence.Fence
	depot     *sharedstore.Depot
	snapshots *sharedstore.Snapshots
}

func enrol(ctx context.Context, options Options, dataDir string, records *database.DB, vault *secrets.Vault) (nodeIdentity, error) {
	fleetID, err := records.Fleet.Enrol(ctx, hex.EncodeToString(vault.Derive("fleet check")))
	if err != nil {
		return nodeIdentity{}, err
	}
	return identify(dataDir, options.Fleet.Name, fleetID)
}

func openDepot(ctx context.Context, options Options, records *database.DB, vault *secrets.Vault, machine host.Meter, machines *backend.Runtime) (*sharedstore.Snapshots, error) {
	d, err := sharedstore.Open(ctx, sharedstore.Config{
		Options: options.Bucket, Store: records.Shared, Master: hex.EncodeToString(vault.Derive("bucket")), DiskLeft: spareDisk(machine), Log: options.Log,
	})
	return &sharedstore.Snapshots{SnapshotStore: machines.Snapshots(), Depot: d, Scratch: filepath.Join(machine.DataDir, "scratch")}, err
}

// join returns nil on one machine.
func join(ctx context.Context, options Options, records *database.DB, vault *secrets.Vault, machine host.Meter, machines *backend.Runtime, cgroups *cgroup.Tree) (m *membership, err error) {
	if !options.inFleet() {
		return nil, nil
	}
	id, err := enrol(ctx, options, machine.DataDir, records, vault)
	if err != nil {
		return nil, err
	}
	m, options.Fleet.Name = &membership{runtime: machines}, id.Name
	if m.snapshots, err = openDepot(ctx, options, records, vault, machine, machines); err != nil {
		return nil, err
	} else if m.fence, err = fence.Open(filepath.Join(machine.DataDir, "fence"), cgroups); err != nil {
		return nil, err
	}
	m.depot = m.snapshots.Depot
	m.Node, err = fleet.Join(ctx, fleet.Config{Options: options.Fleet, DiskID: id.DiskID, LinkKey: vault.Derive("node link"), Store: records.Fleet, Fence: m.fence, Log: options.Log})
	if err != nil {
		return nil, errors.Join(err, m.fence.Close())
	}
	options.Log.Info("joined the fleet as node " + id.Name)
	return m, nil
}

func (m *membership) close() error {
	if m == nil {
		return nil
	}
	m.Close()
	m.depot.Close()
	return m.fence.Close()
}

func (m *membership) images() imagecache.Remote {
	if m == nil {
		return nil
	}
	return sharedstore.Folder{Depot: m.depot, Kind: sharedstore.Images}
}

func (m *membership) artifacts() artifact.Remote {
	if m == nil {
		return nil
	}
	return sharedstore.Folder{Depot: m.depot, Kind: sharedstore.Artifacts}
}

// leads is always true on one machine.
func (m *membership) leads() bool { return m == nil || m.Leads() }

// mostHeld is how many images, and how many snapshots, a node tells the others of.
const mostHeld = 200

func (m *membership) start(ctx context.Context, s api.Services, front http.Handler) error {
	var mu sync.Mutex
	var profile fleet.Profile
	var freshUntil time.Time
	return m.Start(ctx, fleet.Parts{
		Sandboxes: s.Sandboxes, Quotas: s.Quotas,
		Profile: func() fleet.Profile {
			mu.Lock()
			defer mu.Unlock()
			if began := time.Now(); began.After(freshUntil) { // A long listing is made seldom.
				profile = m.profile(s)
				freshUntil = began.Add(100 * time.Since(began))
			}
			return profile
		},
		Reload: map[string]func(context.Context) error{
			"keys": s.Keys.Reload, "quotas": s.Quotas.Reload, "templates": s.Templates.Reload, "ceilings": s.Network.ReloadCeilings, "secrets": s.Network.ReloadSecrets,
		},
		Duties: []fleet.Duty{{Begin: s.Sandboxes.HoldGroups, End: s.Sandboxes.DropGroups}, {Begin: s.Events.Deliver, End: s.Events.StopDelivering}},
	}, front)
}

func (m *membership) profile(s api.Services) fleet.Profile {
	runtime, _ := backend.RuntimeID() // The back end has opened with it.
	holds := slices.Concat(s.Sandboxes.BuiltInsHere(), s.Images.Recent(mostHeld), m.snapshots.Recent(mostHeld))
	for i, name := range holds {
		holds[i] = fleet.HoldKey(name)
	}
	slices.Sort(holds)
	return fleet.Profile{Runtime: runtime, Isolations: m.runtime.Isolations(), CPUFeatures: backend.CPUFeatures(), SnapshotFormat: snapshot.Version, Holds: holds}
}

// shareBase saves the first pause the time.
func (m *membership) shareBase(ctx context.Context, s api.Services) error {
	runtime, _ := backend.RuntimeID()
	base, err := s.Sandboxes.BuiltIn(ctx, sandbox.BaseTemplate)
	if err != nil {
		return err
	}
	return cmp.Or(m.snapshots.ShareRuntime(ctx, runtime), s.Images.Share(ctx, "", filepath.Base(base.Image)))
}
