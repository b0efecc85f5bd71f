package bench

import (
	"errors"
	"time"

	ramet "ramet/sdk/go"
)

// measureFleet measures what it costs when one node passes each request on to another.
func measureFleet(r *run) {
	const name = "through another node"
	if r.options.Fleet == "" {
		r.notMeasured(name, "--fleet is not given")
		return
	}
	r.inTurnsWith(name, r.options.Fleet)
}

// inTurnsWith compares the server's cycle with that at another URL. They take turns, so that both meet the same noise.
func (r *run) inTurnsWith(name, url string) {
	const gap = 50 * time.Millisecond
	far := *r
	far.client = ramet.NewClient(ramet.Config{URL: url, APIKey: r.client.Config().APIKey})
	defer far.client.Close()
	if _, err := far.client.List(r.ctx, ramet.Running); err != nil {
		r.notMeasured(name, err)
		return
	}
	direct := r.series(milliseconds, "not %s: whole cycle", name)
	through := r.series(milliseconds, "%s: whole cycle", name)
	added := r.series(milliseconds, "%s: what it adds", name)
	for i := 0; i < r.scaled(200) && r.ctx.Err() == nil; i++ {
		r.sleep(gap)
		directErr := direct.time(r.closedCycle)
		r.sleep(gap)
		throughErr := through.time(far.closedCycle)
		added.add(through.Samples[i]-direct.Samples[i], errors.Join(directErr, throughErr))
	}
}
