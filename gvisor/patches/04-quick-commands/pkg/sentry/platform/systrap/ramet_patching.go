package systrap

// patchAfter is how many system calls a thread makes the slow way, through a
// signal, for each call site that it patches. A patch copies a page of text and
// takes a fault, which costs as much as that many signals; most sites in a
// short-lived process are reached once.
const patchAfter = 64

// worthPatching counts a slow system call. The busier a site, the sooner its turn comes.
func (c *platformContext) worthPatching() bool {
	c.slowSyscalls++
	return c.slowSyscalls%patchAfter == 0
}
