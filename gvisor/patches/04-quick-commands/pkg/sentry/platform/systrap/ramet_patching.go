package systrap

// patchAfter is how often a thread reaches a call site the slow way, through a
// signal, before that site is patched. A patch copies a page of text, which costs
// as much as that many signals; most sites in a short-lived process are reached once.
const patchAfter = 12

// slowCalls counts by a hash of the site's address. Sites that share a counter are only patched sooner.
type slowCalls [128]uint8

// worthPatching counts a slow system call.
func (c *platformContext) worthPatching(site uintptr) bool {
	count := &c.slowCalls[(site^site>>7)%uintptr(len(c.slowCalls))]
	*count++
	if *count < patchAfter {
		return false
	}
	*count = 0
	return true
}
