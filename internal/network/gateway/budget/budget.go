// Package budget divides the gateway's memory, descriptors and ports among projects and their sandboxes.
//
// Nothing is set aside ahead, so a lone project can use all but a reserve. When
// something runs out, whoever holds the most of it gives way: its new
// connections are refused, and its largest are evicted for those of others.
package budget

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"sync"
)

// Resource is something that the gateway has only so much of.
type Resource int

// The resources. Memory is in bytes.
const (
	Memory Resource = iota
	Descriptors
	UDPPorts
	resources
)

// Amount is some of each resource.
type Amount [resources]int64

func (a *Amount) add(other Amount) {
	for r := range resources {
		a[r] += other[r]
	}
}

func (a Amount) negated() Amount {
	for r := range resources {
		a[r] = -a[r]
	}
	return a
}

// errShortOf has the reason that the flow log gives when each resource runs out.
var errShortOf = [resources]error{
	Memory:      errors.New("the gateway is short of memory, and this project holds the most; read or close some connections, or have the operator raise --gateway-memory-mib"),
	Descriptors: errors.New("the gateway is short of descriptors, and this project holds the most; close some connections, or have the operator raise the server's limit of open files"),
	UDPPorts:    errors.New("the host is short of UDP ports, and this project holds the most; use fewer sockets"),
}

var errEnded = errors.New("the connection has ended")

// Budget is all that there is to divide.
type Budget struct {
	capacity Amount

	// mu guards the accounts and claims too. Nothing else is called under it.
	mu   sync.Mutex
	used Amount
	// projects has the projects that hold a claim.
	projects map[string]*project
}

type project struct {
	used     Amount
	accounts map[*Account]bool
}

// New returns a budget of which nothing is used.
func New(capacity Amount) *Budget {
	return &Budget{capacity: capacity, projects: make(map[string]*project)}
}

// admissible is how much of a resource claims may take. It leaves a reserve of memory for the queues of open connections, which grow unasked.
func (b *Budget) admissible(r Resource) int64 {
	if r == Memory {
		return b.capacity[r] / 8 * 7
	}
	return b.capacity[r]
}

// Account is one sandbox's part of the budget.
type Account struct {
	budget  *Budget
	project string
	sampler sampler

	maxBytes int64
	used     Amount
	claims   map[*Claim]bool
}

// Open returns an account, which needs no closing. SetMaxBytes must be called next.
func (b *Budget) Open(project string) *Account {
	a := &Account{budget: b, project: project, claims: make(map[*Claim]bool)}
	a.sampler.measure = a.measure
	return a
}

// SetMaxBytes bounds the sandbox's memory, however much is free.
func (a *Account) SetMaxBytes(bytes int64) {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	a.maxBytes = bytes
}

func (a *Account) errOverItsLimit() error {
	return fmt.Errorf("the sandbox's connections hold all of its %d MiB in the gateway; read or close some of them", a.maxBytes>>20)
}

// Claim is what one connection or look-up holds.
type Claim struct {
	account *Account
	evict   func(reason error)
	held    Amount
	// queued is the part of held that the queues had when they were last measured.
	queued int64
	queues map[*queue]bool
}

// Take makes a claim, which the caller releases. If the claim is evicted first,
// evict is called on a goroutine of its own, and must free all that the claim stood for.
func (a *Account) Take(amount Amount, evict func(reason error)) (*Claim, error) {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := a.makeRoomLocked(amount); err != nil {
		return nil, err
	}
	if b.projects[a.project] == nil {
		b.projects[a.project] = &project{accounts: make(map[*Account]bool)}
	}
	b.projects[a.project].accounts[a] = true
	c := &Claim{account: a, evict: evict}
	a.claims[c] = true
	c.addLocked(amount)
	return c, nil
}

// Grow adds to a claim, or says why not.
func (c *Claim) Grow(amount Amount) error {
	c.account.budget.mu.Lock()
	defer c.account.budget.mu.Unlock()
	if !c.account.claims[c] {
		return errEnded
	}
	if err := c.account.makeRoomLocked(amount); err != nil {
		return err
	}
	c.addLocked(amount)
	return nil
}

// GrowIfSpare is Grow for memory that the caller can do without. It succeeds only while the project has under half of an equal share.
func (c *Claim) GrowIfSpare(bytes int64) bool {
	a := c.account
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if !a.claims[c] || a.used[Memory]+bytes > a.maxBytes/2 {
		return false
	}
	share := b.admissible(Memory) / int64(len(b.projects))
	amount := Amount{Memory: bytes}
	if b.projects[a.project].used[Memory]+bytes > share/2 {
		return false
	}
	if err := a.makeRoomLocked(amount); err != nil {
		return false
	}
	c.addLocked(amount)
	return true
}

// Shrink gives back what a Grow has added.
func (c *Claim) Shrink(amount Amount) {
	c.account.budget.mu.Lock()
	defer c.account.budget.mu.Unlock()
	c.addLocked(amount.negated())
}

// Release gives back the whole claim. It does no harm after an eviction.
func (c *Claim) Release() {
	c.account.budget.mu.Lock()
	defer c.account.budget.mu.Unlock()
	c.releaseLocked()
}

func (c *Claim) addLocked(amount Amount) {
	a := c.account
	b := a.budget
	if !a.claims[c] {
		return
	}
	for _, total := range []*Amount{&c.held, &a.used, &b.projects[a.project].used, &b.used} {
		total.add(amount)
	}
}

func (c *Claim) releaseLocked() {
	a := c.account
	b := a.budget
	if !a.claims[c] {
		return
	}
	c.addLocked(c.held.negated())
	delete(a.claims, c)
	p := b.projects[a.project]
	if len(a.claims) == 0 {
		delete(p.accounts, a)
	}
	if len(p.accounts) == 0 {
		delete(b.projects, a.project)
	}
}

// makeRoomLocked evicts claims of other accounts until an amount fits, or says why it cannot fit.
func (a *Account) makeRoomLocked(amount Amount) error {
	b := a.budget
	if a.used[Memory]+amount[Memory] > a.maxBytes {
		return a.errOverItsLimit()
	}
	for r := range resources {
		for amount[r] > 0 && b.used[r]+amount[r] > b.admissible(r) {
			victim := a.chooseVictimLocked(r, amount[r])
			if victim == nil {
				return errShortOf[r]
			}
			victim.evictLargestLocked(r, errShortOf[r])
		}
	}
	return nil
}

// chooseVictimLocked returns the account that must make room for this one, if any.
func (a *Account) chooseVictimLocked(r Resource, wanted int64) *Account {
	b := a.budget
	own := b.projects[a.project]
	if own == nil {
		own = new(project)
	}
	if top := b.heaviestLocked(r); top != nil && top.used[r] > own.used[r]+wanted {
		return top.heaviest(r)
	}
	// Within a project only a hog gives way. Among many similar sandboxes, a refusal does less harm than a reset.
	sibling := own.heaviest(r)
	if sibling != nil && sibling.used[r] > max(b.capacity[r]/8, 2*(a.used[r]+wanted)) {
		return sibling
	}
	return nil
}

// enforceLocked evicts claims until the limits hold again. It is for memory that is in use already, and so cannot be refused.
func (a *Account) enforceLocked() {
	b := a.budget
	for a.used[Memory] > a.maxBytes {
		a.evictLargestLocked(Memory, a.errOverItsLimit())
	}
	for b.used[Memory] > b.capacity[Memory] {
		b.heaviestLocked(Memory).heaviest(Memory).evictLargestLocked(Memory, errShortOf[Memory])
	}
}

func (a *Account) evictLargestLocked(r Resource, reason error) {
	c := largest(maps.Keys(a.claims), func(c *Claim) int64 { return c.held[r] })
	c.releaseLocked()
	go c.evict(reason) // The callback may have to wait for its sandbox.
}

func (b *Budget) heaviestLocked(r Resource) *project {
	return largest(maps.Values(b.projects), func(p *project) int64 { return p.used[r] })
}

func (p *project) heaviest(r Resource) *Account {
	return largest(maps.Keys(p.accounts), func(a *Account) int64 { return a.used[r] })
}

// largest returns nil if there are none.
func largest[T any](all iter.Seq[*T], size func(*T) int64) (found *T) {
	for one := range all {
		if found == nil || size(one) > size(found) {
			found = one
		}
	}
	return found
}
