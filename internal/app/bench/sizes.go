package bench

import (
	"time"

	ramet "ramet/sdk/go"
)

// measureSizes measures cycles in sizes that the server has not seen. A size's first use may have to boot the template, so it counts apart.
// The second use of each size has a series of its own too, since the median of all later uses would hide it.
func measureSizes(r *run) {
	const (
		gap    = 100 * time.Millisecond
		target = 0.6
	)
	first := r.cycles("another size, first use")
	second := r.cycles("another size, second use")
	later := r.cycles("another size, later uses")
	for i := range r.scaled(5) {
		size := ramet.CreateOptions{CPUs: 1 + i%2, MemoryMiB: 704 + 128*i}
		use := func(c cycles) {
			r.sleep(gap)
			c.options = size
			c.once()
		}
		use(first)
		use(second)
		for range r.scaled(6) {
			use(later)
		}
	}
	r.judgeInR(second.whole, target)
	r.judgeInR(later.whole, target)
}
