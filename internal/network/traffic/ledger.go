// Package traffic joins connections, holds them to limits, and keeps count of them.
package traffic

import (
	"sync"
	"time"
)

// Protocol is a kind of traffic.
type Protocol string

// The kinds. Port is what comes in by a port URL or a tunnel, and Other is all that found no room in a record.
const (
	TCP   Protocol = "tcp"
	UDP   Protocol = "udp"
	DNS   Protocol = "dns"
	Port  Protocol = "port"
	Other Protocol = "other"
)

// Outcome is what became of an attempt.
type Outcome string

// Refused is the policy's doing, and Failed the other side's.
const (
	Allowed Outcome = "allowed"
	Refused Outcome = "refused"
	Failed  Outcome = "failed"
)

// Destination is what the attempts of one entry have in common.
type Destination struct {
	Protocol Protocol `json:"protocol"`
	Name     string   `json:"name,omitempty"`
	Address  string   `json:"address,omitempty"`
	Port     uint16   `json:"port,omitempty"`
	Outcome  Outcome  `json:"outcome"`
	Reason   string   `json:"reason,omitempty"`
}

// Overflow stands for the destinations of an outcome that found no room.
func Overflow(outcome Outcome) Destination {
	return Destination{Protocol: Other, Outcome: outcome, Reason: "there were too many destinations to record"}
}

// Amount is some traffic. Its bytes are as the sandbox sees them.
type Amount struct {
	Count    int64 `json:"count"`
	Sent     int64 `json:"sent"`
	Received int64 `json:"received"`
}

// Entry sums up a sandbox's attempts at one destination, so that a flood of them pushes out no other.
type Entry struct {
	Destination
	Amount
	FirstAt time.Time `json:"first_at"`
	LastAt  time.Time `json:"last_at"`
}

// MaxEntries bounds a sandbox's record, for each outcome.
const MaxEntries = 1000

// Ledger holds what has not been stored yet. Its zero value is empty.
type Ledger struct {
	mu        sync.Mutex
	bySandbox map[string]*page
}

type page struct {
	entries   map[Destination]*Entry
	byOutcome map[Outcome]int
}

// Add counts traffic.
func (l *Ledger) Add(sandboxID string, to Destination, amount Amount) {
	now := time.Now().UTC()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.bySandbox == nil {
		l.bySandbox = make(map[string]*page)
	}
	p := l.bySandbox[sandboxID]
	if p == nil {
		p = &page{entries: make(map[Destination]*Entry), byOutcome: make(map[Outcome]int)}
		l.bySandbox[sandboxID] = p
	}
	if p.entries[to] == nil && p.byOutcome[to.Outcome] >= MaxEntries {
		to = Overflow(to.Outcome)
	}
	entry := p.entries[to]
	if entry == nil {
		entry = &Entry{Destination: to, FirstAt: now}
		p.entries[to] = entry
		p.byOutcome[to.Outcome]++
	}
	entry.Amount = Amount{entry.Count + amount.Count, entry.Sent + amount.Sent, entry.Received + amount.Received}
	entry.LastAt = now
}

// Take removes and returns one sandbox's entries, or with no id those of as many as make a batch.
func (l *Ledger) Take(sandboxID string) map[string][]Entry {
	const batch = 10000
	l.mu.Lock()
	defer l.mu.Unlock()
	taken, count := make(map[string][]Entry), 0
	for id, p := range l.bySandbox {
		if (sandboxID == "" && count < batch) || id == sandboxID {
			for _, entry := range p.entries {
				taken[id] = append(taken[id], *entry)
			}
			count += len(p.entries)
			delete(l.bySandbox, id)
		}
	}
	return taken
}
