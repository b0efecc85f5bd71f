package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"ramet/internal/database"
	"ramet/internal/fleet"
	"ramet/internal/fleet/coordinator"
	"ramet/internal/project/quota"
	"ramet/internal/sandbox"
)

// simulation is a fleet whose nodes run nothing, but send a real database the queries of real nodes. They share one node's connections.
type simulation struct {
	*run
	title string
	nodes []*database.DB
}

const (
	recordsPerNode  = 1000
	runningPerNode  = 100
	simulatedImages = 2000
	renewalInterval = 2 * time.Second
)

// measurePlacement measures the database and the choice of a node, in a fleet of a thousand simulated nodes.
func measurePlacement(r *run) {
	count := max(r.scaled(1000), 3)
	s := &simulation{run: r, title: fmt.Sprintf("%d nodes, %d records", count, count*recordsPerNode)}
	if r.options.Database == "" {
		r.notMeasured(s.title, "--database is not given")
		return
	}
	db, err := database.OpenPostgres(r.ctx, r.options.Database)
	if err != nil {
		r.notMeasured(s.title, err)
		return
	}
	defer db.Close() //nolint:errcheck // The database is thrown away.
	if err := s.fill(db, count); err != nil {
		r.notMeasured(s.title, err)
		return
	}
	s.measure("idle")
	stop := s.startReporting()
	defer stop()
	r.sleep(fleet.ViewAge(count) + renewalInterval)
	s.measure("all reporting")
	s.loseNodes()
}

func nodeName(i int) string { return fmt.Sprintf("node-%04d", i) }

func imageName(i int) string { return fmt.Sprintf("%032d", i) }

func simulatedLoad() fleet.Load {
	most := quota.Use{Sandboxes: 1000, CPUs: 2000, MemoryMiB: 1 << 20}
	return fleet.Load{Capacity: sandbox.Capacity{
		Ready:         true,
		Most:          most,
		Limit:         most,
		Promised:      quota.Use{Sandboxes: runningPerNode, CPUs: 2 * runningPerNode, MemoryMiB: runningPerNode << 10},
		CPUs:          64,
		MemoryMiB:     256 << 10,
		BusyCPUs:      64 * rand.Float64(),
		FreeMemoryMiB: rand.N(256 << 10),
		FreeDiskMiB:   1 << 20,
	}}
}

func simulatedRecord(id string, project int) sandbox.Record {
	return sandbox.Record{
		ID: id, Project: fmt.Sprint("project-", project), State: sandbox.Running, CreatedAt: time.Now(), Template: sandbox.BaseTemplate,
		Resources: sandbox.Resources{Isolation: sandbox.GVisor, CPUs: 2, MemoryMiB: 1024},
	}
}

// fill gives each node running, paused and ended sandboxes of 100 projects, and 200 images.
func (s *simulation) fill(db *database.DB, count int) error {
	members, err := db.Fleet.Members(s.ctx, nil)
	if err != nil {
		return err
	}
	if len(members) > 0 {
		return errors.New("--database has a fleet in it; give an empty one, and drop it afterwards")
	}
	filling, ctx := errgroup.WithContext(s.ctx)
	filling.SetLimit(3)
	for i := range count {
		node := db.ForAnotherNode()
		s.nodes = append(s.nodes, node)
		filling.Go(func() error { return fillNode(ctx, node, i) })
	}
	if err := filling.Wait(); err != nil {
		return err
	}
	if err := db.CatchUp(s.ctx); err != nil {
		return err
	}
	return db.Quotas.PutQuota(s.ctx, "project-1", quota.Quota{Use: quota.Use{Sandboxes: 1 << 20}})
}

func fillNode(ctx context.Context, node *database.DB, number int) error {
	joining := fleet.Joining{Name: nodeName(number), DiskID: nodeName(number), Lease: time.Hour, Changed: func(context.Context) {}}
	if _, err := node.Fleet.JoinFleet(ctx, joining); err != nil {
		return err
	}
	profile := fleet.Profile{Isolations: []string{sandbox.GVisor}}
	for _, image := range rand.Perm(simulatedImages)[:200] {
		profile.Holds = append(profile.Holds, imageName(image))
	}
	slices.Sort(profile.Holds)
	if _, err := node.Fleet.RenewLease(ctx, simulatedLoad(), &profile); err != nil {
		return err
	}
	for batch := range recordsPerNode / runningPerNode {
		records := make([]sandbox.Record, runningPerNode)
		for i := range records {
			records[i] = simulatedRecord(fmt.Sprint(number, "-", batch*runningPerNode+i), i)
			records[i].Labels = map[string]string{"run": fmt.Sprint(number % 100)}
			records[i].State = stateOfBatch(batch)
		}
		if err := node.Sandboxes.InsertSandboxes(ctx, records...); err != nil {
			return err
		}
	}
	return nil
}

func stateOfBatch(batch int) sandbox.State {
	switch {
	case batch == 0:
		return sandbox.Running
	case batch%2 == 0:
		return sandbox.Paused
	}
	return sandbox.Ended
}

// startReporting has all nodes renew their leases and follow the fleet, each at its own moment.
func (s *simulation) startReporting() (stop func()) {
	renewals := s.series(milliseconds, "%s: renew a lease", s.title)
	follows := s.series(milliseconds, "%s: look for changes", s.title)
	views := s.series(milliseconds, "%s: read all nodes", s.title)
	known := make(map[string]int64)
	members, _ := s.nodes[0].Fleet.Members(s.ctx, nil) // The samples show a failure.
	for _, m := range members {
		known[m.Name] = m.Revision
	}

	ctx, cancel := context.WithCancel(s.ctx)
	var all sync.WaitGroup
	every := func(interval time.Duration, series *Series, job func() error) {
		all.Go(func() { sampleEvery(ctx, interval, series, job) })
	}
	for _, node := range s.nodes {
		every(renewalInterval, renewals, func() error {
			_, err := node.Fleet.RenewLease(s.ctx, simulatedLoad(), nil)
			return err
		})
		every(renewalInterval, follows, func() error {
			if _, err := node.Fleet.Pin(s.ctx, "", fleet.Leader, ""); err != nil {
				return err
			}
			_, err := node.Fleet.Revisions(s.ctx)
			return err
		})
		every(max(renewalInterval, fleet.ViewAge(len(s.nodes))), views, func() error {
			_, err := node.Fleet.Members(s.ctx, known)
			return err
		})
	}
	return func() {
		cancel()
		all.Wait()
	}
}

// sampleEvery times a job again and again until ctx ends. It begins at a random moment of the first interval.
func sampleEvery(ctx context.Context, interval time.Duration, series *Series, job func() error) {
	wait := rand.N(interval)
	for {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return
		}
		series.sample(job)
		wait = interval
	}
}

// measure times what a node asks of the database for a create, for a request to another node's sandbox, and for a list.
func (s *simulation) measure(when string) {
	series := func(what string) *Series { return s.series(milliseconds, "%s, %s: %s", s.title, when, what) }
	choose := series("choose a node")
	// The sandboxes go to two projects in turns, of which the second has a quota.
	insertByProject := []*Series{series("record a create"), series("the same under a quota")}
	find := series("find an owner")
	list := series("list by label")

	members, err := s.nodes[0].Fleet.Members(s.ctx, nil)
	if err != nil {
		choose.add(0, err)
		return
	}
	nodeByName := make(map[string]*database.DB)
	for i := range members {
		members[i].Silent = 0 // Idle nodes do not renew their leases.
		nodeByName[members[i].Name] = s.nodes[i]
	}
	for i := 0; i < 200 && s.ctx.Err() == nil; i++ {
		project := i % 2
		record := simulatedRecord(fmt.Sprint(when, i), project)
		chosen := s.nodes[0]
		choose.sample(func() error {
			need := coordinator.Requirements{Resources: record.Resources, Holds: imageName(rand.N(simulatedImages))}
			names, err := fleet.Choose(members, need, nil, nodeName(0))
			if len(names) == 0 {
				return errors.Join(err, errors.New("no node has room"))
			}
			chosen = nodeByName[names[0]]
			return nil
		})
		insertByProject[project].sample(func() error { return chosen.Sandboxes.InsertSandboxes(s.ctx, record) })
		find.sample(s.findRandomSandbox)
		list.sample(s.listRandomRun)
		s.sleep(10 * time.Millisecond)
	}
}

func (s *simulation) findRandomSandbox() error {
	id := fmt.Sprint(rand.N(len(s.nodes)), "-", rand.N(recordsPerNode))
	_, err := s.nodes[0].Sandboxes.SandboxOfAnyProject(s.ctx, id)
	return err
}

func (s *simulation) listRandomRun() error {
	labels := map[string]string{"run": fmt.Sprint(rand.N(min(len(s.nodes), 100)))}
	found, err := s.nodes[0].Sandboxes.Sandboxes(s.ctx, sandbox.Query{Project: "project-2", Labels: labels, Limit: 100})
	if err == nil && len(found) == 0 {
		return errors.New("it found none")
	}
	return err
}

// loseNodes has two nodes join again with a lease that is over at once.
func (s *simulation) loseNodes() {
	series := s.series(milliseconds, "%s: free a lost node's sandboxes", s.title)
	for _, name := range []string{nodeName(1), nodeName(2)} {
		if _, err := s.nodes[0].ForAnotherNode().Fleet.JoinFleet(s.ctx, fleet.Joining{Name: name, DiskID: name}); err != nil {
			series.add(0, err)
			continue
		}
		series.sample(func() error {
			declared, err := s.nodes[0].Fleet.DeclareLost(s.ctx, name)
			if err != nil {
				return err
			}
			if !declared {
				return errors.New("it was not declared lost")
			}
			return s.nodes[0].Fleet.FreeLost(s.ctx)
		})
	}
}
