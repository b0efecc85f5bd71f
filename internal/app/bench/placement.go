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
	"ramet/internal/project/quota"
	"ramet/internal/sandbox"
)

// simulation is a fleet whose nodes run nothing, and ask a real database what real ones do. They share one node's connections.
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

func (r *run) placement() {
	count := max(r.scaled(1000), 3)
	s := &simulation{run: r, title: fmt.Sprintf("%d nodes, %d records", count, count*recordsPerNode)}
	if r.options.Database == "" {
		r.notMeasured(s.title, "--database is not given")
		return
	}
	records, err := database.OpenPostgres(r.ctx, r.options.Database)
	if err != nil {
		r.notMeasured(s.title, err)
		return
	}
	defer records.Close() //nolint:errcheck // It is thrown away.
	if err := s.fill(records, count); err != nil {
		r.notMeasured(s.title, err)
		return
	}
	s.measure("idle")
	stop := s.live()
	r.pause(fleet.ViewAge(count) + renewalInterval)
	s.measure("all reporting")
	s.loseNodes()
	stop()
}

func nodeName(i int) string  { return fmt.Sprintf("node-%04d", i) }
func imageName(i int) string { return fmt.Sprintf("%032d", i) }

func simulatedLoad() fleet.Load {
	most := quota.Use{Sandboxes: 1000, CPUs: 2000, MemoryMiB: 1 << 20}
	return fleet.Load{Capacity: sandbox.Capacity{
		Ready: true, Most: most, Limit: most, Promised: quota.Use{Sandboxes: runningPerNode, CPUs: 2 * runningPerNode, MemoryMiB: runningPerNode << 10},
		CPUs: 64, MemoryMiB: 256 << 10, BusyCPUs: 64 * rand.Float64(), FreeMemoryMiB: rand.N(256 << 10), FreeDiskMiB: 1 << 20,
	}}
}

func simulatedRecord(id string, project int) sandbox.Record {
	return sandbox.Record{
		ID: id, Project: fmt.Sprint("project-", project), State: sandbox.Running, CreatedAt: time.Now(), Template: sandbox.BaseTemplate,
		Resources: sandbox.Resources{Isolation: sandbox.GVisor, CPUs: 2, MemoryMiB: 1024},
	}
}

// fill gives each node running, paused and ended sandboxes of 100 projects, and 200 images.
func (s *simulation) fill(records *database.DB, count int) error {
	if members, err := records.Fleet.Members(s.ctx, nil); err != nil {
		return err
	} else if len(members) > 0 {
		return errors.New("--database has a fleet in it; give an empty one, and drop it afterwards")
	}
	filling, ctx := errgroup.WithContext(s.ctx)
	filling.SetLimit(3)
	for i := range count {
		node := records.ForAnotherNode()
		s.nodes = append(s.nodes, node)
		filling.Go(func() error {
			profile := fleet.Profile{Isolations: []string{sandbox.GVisor}}
			for _, image := range rand.Perm(simulatedImages)[:200] {
				profile.Holds = append(profile.Holds, imageName(image))
			}
			slices.Sort(profile.Holds)
			_, err := node.Fleet.JoinFleet(ctx, fleet.Joining{Name: nodeName(i), DiskID: nodeName(i), Lease: time.Hour, Changed: func(context.Context) {}})
			if err == nil {
				_, err = node.Fleet.RenewLease(ctx, simulatedLoad(), &profile)
			}
			for first := 0; err == nil && first < recordsPerNode; first += runningPerNode {
				batch := make([]sandbox.Record, runningPerNode)
				for j := range batch {
					batch[j] = simulatedRecord(fmt.Sprint(i, "-", first+j), j)
					if batch[j].Labels = map[string]string{"run": fmt.Sprint(i % 100)}; first > 0 {
						batch[j].State = []sandbox.State{sandbox.Paused, sandbox.Ended}[first/runningPerNode%2]
					}
				}
				err = node.Sandboxes.InsertSandboxes(ctx, batch...)
			}
			return err
		})
	}
	if err := filling.Wait(); err != nil {
		return err
	}
	return errors.Join(records.CatchUp(s.ctx), records.Quotas.PutQuota(s.ctx, "project-1", quota.Quota{Use: quota.Use{Sandboxes: 1 << 20}}))
}

// live has all nodes renew their leases and follow the fleet, each at its own moment.
func (s *simulation) live() (stop func()) {
	ctx, cancel := context.WithCancel(s.ctx)
	var all sync.WaitGroup
	every := func(interval time.Duration, series *Series, job func() error) {
		all.Go(func() {
			for wait := rand.N(interval); ; wait = interval {
				select {
				case <-time.After(wait):
					_ = series.time(job)
				case <-ctx.Done():
					return
				}
			}
		})
	}
	renewals, follows, views := s.series(milliseconds, "%s: renew a lease", s.title), s.series(milliseconds, "%s: look for changes", s.title), s.series(milliseconds, "%s: read all nodes", s.title)
	known := make(map[string]int64)
	members, _ := s.nodes[0].Fleet.Members(s.ctx, nil) // The samples show a failure.
	for _, m := range members {
		known[m.Name] = m.Revision
	}
	for _, node := range s.nodes {
		every(renewalInterval, renewals, func() error { return errorOf(node.Fleet.RenewLease(s.ctx, simulatedLoad(), nil)) })
		every(renewalInterval, follows, func() error {
			return errors.Join(errorOf(node.Fleet.Pin(s.ctx, "", fleet.Leader, "")), errorOf(node.Fleet.Revisions(s.ctx)))
		})
		every(max(renewalInterval, fleet.ViewAge(len(s.nodes))), views, func() error { return errorOf(node.Fleet.Members(s.ctx, known)) })
	}
	return func() {
		cancel()
		all.Wait()
	}
}

func errorOf[Value any](_ Value, err error) error { return err }

func (s *simulation) measure(when string) {
	series := func(what string) *Series { return s.series(milliseconds, "%s, %s: %s", s.title, when, what) }
	choose, record, limited, find, list := series("choose a node"), series("record a create"), series("the same under a quota"), series("find an owner"), series("list by label")
	members, viewErr := s.nodes[0].Fleet.Members(s.ctx, nil)
	index := make(map[string]int)
	for i := range members {
		members[i].Silent, index[members[i].Name] = 0, i // Idle ones do not renew.
	}
	for i := 0; i < 200 && s.ctx.Err() == nil; i++ {
		made, chosen := simulatedRecord(fmt.Sprint(when, i), i%2), 0
		_ = choose.time(func() error {
			names, err := fleet.Choose(members, sandbox.Need{Resources: made.Resources, Holds: imageName(rand.N(simulatedImages))}, nil, nodeName(0))
			if len(names) == 0 {
				return errors.Join(viewErr, err, errors.New("no node has room"))
			}
			chosen = index[names[0]]
			return nil
		})
		_ = []*Series{record, limited}[i%2].time(func() error { return s.nodes[chosen].Sandboxes.InsertSandboxes(s.ctx, made) })
		_ = find.time(func() error {
			return errorOf(s.nodes[0].Sandboxes.SandboxOfAnyProject(s.ctx, fmt.Sprint(rand.N(len(s.nodes)), "-", rand.N(recordsPerNode))))
		})
		_ = list.time(func() error {
			found, err := s.nodes[0].Sandboxes.Sandboxes(s.ctx, sandbox.Query{Project: "project-2", Labels: map[string]string{"run": fmt.Sprint(rand.N(min(len(s.nodes), 100)))}, Limit: 100})
			if len(found) == 0 {
				return errors.Join(err, errors.New("it found none"))
			}
			return nil
		})
		s.pause(10 * time.Millisecond)
	}
}

// loseNodes has two rejoin with a lease that is over at once.
func (s *simulation) loseNodes() {
	series := s.series(milliseconds, "%s: free a lost node's sandboxes", s.title)
	for i := 1; i < 3; i++ {
		_, err := s.nodes[0].ForAnotherNode().Fleet.JoinFleet(s.ctx, fleet.Joining{Name: nodeName(i), DiskID: nodeName(i)})
		_ = series.time(func() error {
			if declared, declareErr := s.nodes[0].Fleet.DeclareLost(s.ctx, nodeName(i)); !declared {
				return errors.Join(err, declareErr, errors.New("it was not declared lost"))
			}
			return s.nodes[0].Fleet.FreeLost(s.ctx)
		})
	}
}
