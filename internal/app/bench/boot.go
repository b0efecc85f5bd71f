package bench

import (
	"errors"

	ramet "ramet/sdk/go"
)

// measureBoots compares a pool hit and a fork with a cold boot.
func measureBoots(r *run) {
	cold := r.series(milliseconds, "boot: cold, to first output")
	pooled := r.series(milliseconds, "boot: a pool hit, to first output")
	forked := r.series(milliseconds, "boot: fork 5, until their agents have answered")
	forkedAndUsed := r.series(milliseconds, "boot: fork 5, to first output of all")
	var guestMemory, allMemory []float64
	for i := range r.scaled(5) {
		// A sandbox boots cold if the server has no snapshot of its size yet.
		unusualSize := ramet.CreateOptions{DiskMiB: 1024 + int(r.report.Time.Unix()%1000)*10 + i}
		r.sleep(r.options.Settle)
		r.removeAll(r.sampleFirstUse(cold, unusualSize, r.ready))

		r.sleep(r.options.Settle)
		made := r.sampleFirstUse(pooled, ramet.CreateOptions{}, r.ready)
		if len(made) == 0 {
			continue
		}
		r.sleep(r.options.Settle)
		var children []*ramet.Sandbox
		forkedAndUsed.sample(func() error {
			err := forked.time(func() (err error) {
				children, err = made[0].Fork(r.ctx, ramet.ForkOptions{Count: 5})
				return err
			})
			return errors.Join(err, checkAll(children, r.ready))
		})
		for _, dirs := range processesOf(children) {
			guestMemory = append(guestMemory, privateGuestMemoryOf(dirs))
			allMemory = append(allMemory, PrivateMemoryOf(dirs))
		}
		r.removeAll(append(made, children...))
	}
	if len(allMemory) == 0 {
		r.notMeasured("boot: a fresh child's memory", notLocal)
		return
	}
	r.series(mebibytes, "boot: all memory private to a fresh child").Samples = allMemory
	if r.options.Isolation == microVM {
		r.series(mebibytes, "boot: guest memory private to a fresh child").Samples = guestMemory
	}
}
