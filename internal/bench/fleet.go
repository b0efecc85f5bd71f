package bench

import (
	"errors"
	"time"

	ramet "ramet/sdk/go"
)

// fleet compares a cycle on one machine with one through a node that passes it on. They take turns, so that both meet the same noise.
func (r *run) fleet() {
	const name, gap = "through another node", 50 * time.Millisecond
	if r.options.Fleet == "" {
		r.notMeasured(name, "--fleet is not given")
		return
	}
	far := *r
	far.client = ramet.NewClient(ramet.Config{URL: r.options.Fleet, APIKey: r.client.Config().APIKey})
	defer far.client.Close()
	if _, err := far.client.Nodes(r.ctx); err != nil {
		r.notMeasured(name, err)
		return
	}
	alone, through, added := r.series(milliseconds, "on one machine: whole cycle"), r.series(milliseconds, "%s: whole cycle", name), r.series(milliseconds, "%s: more than on one machine", name)
	for i := 0; i < r.scaled(200) && r.ctx.Err() == nil; i++ {
		r.pause(gap)
		err := alone.time(r.closedCycle)
		r.pause(gap)
		err = errors.Join(err, through.time(far.closedCycle))
		added.add(through.Samples[i]-alone.Samples[i], err)
	}
}
