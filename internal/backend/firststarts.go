package backend

import "sync"

const (
	// reportingStarts of an image report what they read. The first few may be a template's boot and its pool.
	reportingStarts = 8
	// maxCountedImages is where the counts begin anew.
	maxCountedImages = 4096
)

// startCounter picks the machines whose reads go into their image's prefetch list, so that all others pay nothing for it.
type startCounter struct {
	mu      sync.Mutex
	byImage map[string]int
}

// add counts a machine, and reports whether it is among the first of its image.
func (c *startCounter) add(image string) (isAmongFirst bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byImage == nil || len(c.byImage) >= maxCountedImages {
		c.byImage = make(map[string]int)
	}
	c.byImage[image]++
	return c.byImage[image] <= reportingStarts
}
