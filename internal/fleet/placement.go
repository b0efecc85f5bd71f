package fleet

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// view is the nodes as they have last reported.
type view struct {
	refreshing sync.Mutex
	mu         sync.RWMutex
	members    []Member
	byName     map[string]int
}

// ViewAge is how long a node goes by what it has read of some nodes. All then read 50 times a second together, however many they are.
func ViewAge(nodes int) time.Duration { return time.Duration(nodes) * 20 * time.Millisecond }

// refresh returns a copy, which after an error is of the old view.
func (v *view) refresh(ctx context.Context, store Store) ([]Member, error) {
	v.refreshing.Lock()
	defer v.refreshing.Unlock()
	known := make(map[string]int64)
	old := v.all()
	for _, m := range old {
		known[m.Name] = m.Revision
	}
	began := time.Now()
	members, err := store.Members(ctx, known)
	if err != nil {
		return old, err
	}
	byName := make(map[string]int, len(members))
	for i, m := range members {
		if byName[m.Name], members[i].SeenAt = i, began; known[m.Name] == m.Revision {
			members[i].Profile = old[v.byName[m.Name]].Profile
		} else {
			members[i].Profile.CPUFeatures = WithoutFormatMarks(m.Profile.CPUFeatures)
		}
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.members, v.byName = members, byName
	return slices.Clone(members), nil
}

func (v *view) all() []Member {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return slices.Clone(v.members)
}

func (v *view) get(name string) (Member, bool) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	if i, found := v.byName[name]; found {
		return v.members[i], true
	}
	return Member{}, false
}

// update takes what a node has said since its report.
func (v *view) update(name string, edit func(*Member)) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if i, found := v.byName[name]; found {
		edit(&v.members[i])
	}
}

// mostCandidates are tried before the view is asked again.
const mostCandidates = 8

// unfit says why a node could never run something, if it could not.
func (m *Member) unfit(need sandbox.Need, features []string) *errdefs.Error {
	switch {
	case !slices.Contains(m.Profile.Isolations, need.Isolation):
		return errNoIsolation
	case need.GPUs > m.Load.Most.GPUs:
		return errTooManyGPUs
	case need.CPUs > m.Load.Most.CPUs:
		return errTooManyCPUs
	case need.MemoryMiB > m.Load.Most.MemoryMiB:
		return errTooMuchMemory
	case need.Format > m.Profile.Reads():
		return errUnreadable
	case slices.ContainsFunc(features, func(name string) bool { return !slices.Contains(m.Profile.CPUFeatures, name) }):
		return errLacksFeatures
	}
	return nil
}

var (
	errNoIsolation   = errdefs.Field("isolation", "no node of the fleet can run it")
	errTooManyGPUs   = errdefs.Field("gpus", "no node of the fleet has so many; a node offers none until it is started with --gpus all, which is settings.gpus in the chart")
	errTooManyCPUs   = errdefs.Field("cpus", "no node of the fleet allows so many")
	errTooMuchMemory = errdefs.Field("memory_mib", "no node of the fleet has so much")
	errLacksFeatures = errdefs.Field("snapshot", "its programs may use CPU features that no node of the fleet has; it can be resumed with its files only")
)

// cost is how full a node is, from 0 to about 1, less what it saves.
func (m *Member) cost(need sandbox.Need, isNear bool) float64 {
	l := &m.Load
	cost := l.Fullness() + 0.05*min(float64(l.Promised.CPUs)/float64(max(4*l.CPUs, 1)), 4) // What is promised may soon be used.
	if m.Profile.Has(need.Holds) {
		cost -= 0.4
	}
	if need.GPUs == 0 && l.Limit.GPUs > 0 { // Its room is dearer.
		cost += 0.3
	} else {
		cost += 0.05 * float64(l.Limit.GPUs-l.Promised.GPUs-need.GPUs) // The tightest fit leaves room for one that needs many.
	}
	if isNear {
		cost -= 0.2
	}
	return cost + 0.05*rand.Float64() // All nodes see the same, and must not all choose the same.
}

// Choose returns the members that have room for a need, the best first. near is the one that has been asked.
// The need's Format must be that of all its states.
func Choose(members []Member, need sandbox.Need, features []string, near string) ([]string, error) {
	type option struct {
		name string
		cost float64
	}
	var best []option
	var never *errdefs.Error
	possible, dearest := false, 0.0
	for i := range members {
		dearest = max(dearest, members[i].Profile.Price)
	}
	for i := range members {
		m := &members[i]
		if m.Lost {
			continue
		} else if why := m.unfit(need, features); why != nil && m.Load.CPUs > 0 { // One that has just joined has yet to report.
			never = why
			continue
		}
		if possible = true; m.IsUp() && !m.Draining && m.Load.HasRoom(need.Resources) {
			found := option{m.Name, m.cost(need, m.Name == near)}
			if dearest > 0 { // One at half the price is filled first.
				found.cost += 4 * m.Profile.Price / dearest
			}
			at, _ := slices.BinarySearchFunc(best, found, func(a, b option) int { return cmp.Compare(a.cost, b.cost) })
			best = slices.Insert(best, at, found)
			best = best[:min(len(best), mostCandidates)]
		}
	}
	if !possible && never != nil {
		return nil, never
	}
	var names []string
	for _, found := range best {
		names = append(names, found.name)
	}
	return names, nil
}

func (n *Node) choose(ctx context.Context, need sandbox.Need) (_ []string, err error) {
	var features []string
	if own, _ := n.view.get(n.Name()); need.Memory == sandbox.ThisNode {
		features = own.Profile.CPUFeatures
	} else if need.Memory != "" {
		if features, err = n.depot.CPUFeatures(ctx, need.Memory); err != nil {
			return nil, err
		}
	}
	if need.Format, err = n.formatToChooseBy(ctx, need.States); err != nil {
		return nil, err
	}
	capacity := n.parts.Sandboxes.Capacity()
	n.view.update(n.Name(), func(m *Member) { m.Load.Capacity, m.Draining, m.Silent = capacity, n.Draining(), 0 })
	n.view.mu.RLock()
	defer n.view.mu.RUnlock()
	return Choose(n.view.members, need, features, n.Name())
}

// Candidates implements sandbox.Fleet.
func (n *Node) Candidates(ctx context.Context, need sandbox.Need) ([]string, error) {
	if n.isCutOff() {
		return nil, errCutOff
	}
	home, err := n.Home(ctx, need)
	if err != nil {
		return nil, err
	}
	if home != "" {
		return []string{home}, nil
	}
	return n.choose(ctx, need)
}

// Home implements sandbox.Fleet. A link that has no home gets one.
func (n *Node) Home(ctx context.Context, need sandbox.Need) (string, error) {
	home, err := n.findHome(ctx, need)
	if err != nil {
		return "", err
	}
	if err := n.checkHomeReads(ctx, home, need); err != nil {
		return "", err
	}
	return home, nil
}

func (n *Node) findHome(ctx context.Context, need sandbox.Need) (home string, err error) {
	if need.Volumes {
		if home, err = n.Anchored(ctx, need.Project, Volumes, false); err != nil {
			return "", err
		}
	}
	if need.Link == "" {
		return home, nil
	}
	linked, err := n.Anchor(ctx, need.Project, LinkPrefix+need.Link, home)
	if err == nil && linked == "" {
		linked, err = n.Anchor(ctx, need.Project, LinkPrefix+need.Link, n.nearest(ctx, need))
	}
	if err == nil && home != "" && linked != home {
		return "", errdefs.New(errdefs.Conflict, "the link %s is on node %s, and the project's volumes are on %s; let a sandbox with volumes be a link's first", need.Link, linked, home)
	}
	return linked, err
}

// nearest returns this node if it has room, or if no other has.
func (n *Node) nearest(ctx context.Context, need sandbox.Need) string {
	need.Isolation, need.Memory = cmp.Or(need.Isolation, sandbox.GVisor), ""
	if nodes, _ := n.choose(ctx, need); len(nodes) > 0 && !slices.Contains(nodes, n.Name()) {
		return nodes[0]
	}
	return n.Name()
}

// Anchored returns the node that an anchor names, and with found first makes one if there is none.
// If that is this node, it is ready for the anchor's requests.
func (n *Node) Anchored(ctx context.Context, project, name string, found bool) (node string, err error) {
	if node, err = n.Anchor(ctx, project, name, ""); err == nil && node == "" && found && n.holds() {
		if node = n.Name(); name != Leader {
			node = n.nearest(ctx, sandbox.Need{})
		}
		node, err = n.Anchor(ctx, project, name, node)
	}
	switch {
	case err != nil:
	case name == Leader:
		err = n.setLeading(ctx, node == n.Name())
	case name == Volumes && node == n.Name():
		err = n.volumes.Adopt(ctx, project)
	}
	return node, err
}

// List returns all nodes by name, as they have last reported.
func (n *Node) List(ctx context.Context) ([]Member, error) { return n.view.refresh(ctx, n.Store) }
