package fleet

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"

	"ramet/internal/fleet/coordinator"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// maxCandidates is how many nodes are tried before the view is asked again.
const maxCandidates = 8

// Candidates returns the nodes that seem to have room for a sandbox, the best first.
// It returns an errdefs.Invalid error if no node could ever run the sandbox.
func (n *Node) Candidates(ctx context.Context, need coordinator.Requirements) ([]string, error) {
	if n.lease.isOverdue() {
		return nil, errCutOff
	}
	pinned, err := n.PinnedNode(ctx, need)
	if err != nil {
		return nil, err
	}
	if need.UseEntrypoint && n.IsFirstRelease(pinned) {
		return nil, errNoEntrypoint
	}
	if pinned != "" {
		return []string{pinned}, nil
	}
	return n.choose(ctx, need)
}

// nearest returns this node if it has room or no other node has, and otherwise the best other node.
func (n *Node) nearest(ctx context.Context, need coordinator.Requirements) string {
	need.Isolation = cmp.Or(need.Isolation, sandbox.GVisor)
	need.Memory = ""
	nodes, _ := n.choose(ctx, need) // After an error there are no nodes, and this one will do.
	if len(nodes) == 0 || slices.Contains(nodes, n.Name()) {
		return n.Name()
	}
	return nodes[0]
}

// choose is Choose on this node's view.
func (n *Node) choose(ctx context.Context, need coordinator.Requirements) (nodes []string, err error) {
	features, err := n.neededCPUFeatures(ctx, need)
	if err != nil {
		return nil, err
	}
	need.Format, err = n.formatToChooseBy(ctx, need.States)
	if err != nil {
		return nil, err
	}
	// This node knows its own state better than its last report does.
	capacity := n.parts.Sandboxes.Capacity()
	n.view.update(n.Name(), func(self *Member) {
		self.Load.Capacity = capacity
		self.Draining = n.Draining()
		self.Silent = 0
	})
	n.view.read(func(members []Member) { nodes, err = Choose(members, need, features, n.Name()) })
	return nodes, err
}

// neededCPUFeatures returns the features that the programs in a sandbox's saved memory may use.
func (n *Node) neededCPUFeatures(ctx context.Context, need coordinator.Requirements) ([]string, error) {
	switch need.Memory {
	case "":
		return nil, nil
	case coordinator.ThisNode:
		self, _ := n.view.get(n.Name())
		return self.Profile.CPUFeatures, nil
	}
	return n.shared.CPUFeatures(ctx, need.Memory)
}

// Choose returns the members that have room for a need and some CPU features, the best first.
// It prefers the node asked, which has received the request. The need's Format must be that of all its states.
func Choose(members []Member, need coordinator.Requirements, features []string, asked string) ([]string, error) {
	highestPrice := 0.0
	for i := range members {
		highestPrice = max(highestPrice, members[i].Profile.Price)
	}
	var best ranking
	var refusal *errdefs.Error
	anyFits := false
	for i := range members {
		member := &members[i]
		if member.Lost {
			continue
		}
		hasReported := member.Load.CPUs > 0 // A node that has just joined may yet turn out to fit.
		if why := member.whyUnfit(need, features); why != nil && hasReported {
			refusal = why
			continue
		}
		anyFits = true
		if member.IsUp() && !member.Draining && member.Load.HasRoom(need.Resources) {
			best.add(member.Name, member.cost(need, asked, highestPrice))
		}
	}
	if !anyFits && refusal != nil {
		return nil, refusal
	}
	return best.names(), nil
}

var (
	errNoIsolation   = errdefs.Field("isolation", "no node of the fleet can run it")
	errTooManyGPUs   = errdefs.Field("gpus", "no node of the fleet has so many; a node offers none until it is started with --gpus all, which is settings.gpus in the chart")
	errTooManyCPUs   = errdefs.Field("cpus", "no node of the fleet allows so many")
	errTooMuchMemory = errdefs.Field("memory_mib", "no node of the fleet has so much")
	errUnreadable    = errdefs.Field("snapshot", "it has a newer format than any node of the fleet can read; upgrade one, and nothing is lost")
	errNoEntrypoint  = errdefs.Field("use_entrypoint", "the nodes that could run the sandbox have release 0.1.0, which lacks this; upgrade them")
	errLacksFeatures = errdefs.Field("snapshot", "its programs may use CPU features that no node of the fleet has; it can be resumed with its files only")
)

// whyUnfit says why a node could not run a sandbox even if it were empty. It returns nil if the node could.
func (m *Member) whyUnfit(need coordinator.Requirements, features []string) *errdefs.Error {
	lacks := func(feature string) bool { return !slices.Contains(m.Profile.CPUFeatures, feature) }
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
	case need.UseEntrypoint && m.Profile.SnapshotFormat == 0:
		return errNoEntrypoint
	case slices.ContainsFunc(features, lacks):
		return errLacksFeatures
	}
	return nil
}

// cost ranks a node for a sandbox, and the lowest is best. Its unit is the difference between an empty node and a full one.
func (m *Member) cost(need coordinator.Requirements, asked string, highestPrice float64) float64 {
	load := &m.Load
	cost := load.Fullness()
	// CPUs that are promised may soon be used.
	cost += 0.05 * min(float64(load.Promised.CPUs)/float64(max(4*load.CPUs, 1)), 4)
	if m.Profile.Has(need.Holds) { // The node has nothing to fetch.
		cost -= 0.4
	}
	if m.Name == asked { // No other node has to be called.
		cost -= 0.2
	}
	if need.GPUs == 0 && load.Limit.GPUs > 0 { // Its room is better kept for sandboxes with GPUs.
		cost += 0.3
	} else { // The tightest fit leaves room for a sandbox that needs many GPUs.
		cost += 0.05 * float64(load.Limit.GPUs-load.Promised.GPUs-need.GPUs)
	}
	if highestPrice > 0 { // A node at half the price is filled first.
		cost += 4 * m.Profile.Price / highestPrice
	}
	return cost + 0.05*rand.Float64() // All nodes have the same view, and must not all choose the same.
}

type candidate struct {
	name string
	cost float64
}

// ranking keeps the maxCandidates cheapest candidates, in order.
type ranking []candidate

func (r *ranking) add(name string, cost float64) {
	at, _ := slices.BinarySearchFunc(*r, cost, func(c candidate, cost float64) int { return cmp.Compare(c.cost, cost) })
	*r = slices.Insert(*r, at, candidate{name, cost})
	*r = (*r)[:min(len(*r), maxCandidates)]
}

func (r *ranking) names() []string {
	var names []string
	for _, each := range *r {
		names = append(names, each.name)
	}
	return names
}
