// Package traffic owns what happens to a connection once it is allowed: joining its two ends, throttling it, and counting it in the flow log.
package traffic

import (
	"sync"
	"time"
)

// Protocol is a kind of traffic.
type Protocol string

// The kinds. Port is what comes in by a port URL or a tunnel, and Other is all that found no room in a flow log.
const (
	TCP   Protocol = "tcp"
	UDP   Protocol = "udp"
	DNS   Protocol = "dns"
	Port  Protocol = "port"
	Other Protocol = "other"
)

// Outcome is what became of an attempt.
type Outcome string

// The outcomes. Refused is the gateway's doing, and Failed the other side's.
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

// MaxEntries bounds a sandbox's flow log, for each outcome.
const MaxEntries = 1000

// AllSandboxes stands for a sandbox's id in FlowLog.Take.
const AllSandboxes = ""

const (
	// Once a FlowLog has crowdedEntries, each sandbox may have only entriesWhenCrowded for an outcome.
	// Many sandboxes together could otherwise add entries faster than the server stores them.
	crowdedEntries     = 50_000
	entriesWhenCrowded = 32
	// batchEntries is about how many entries one Take returns.
	batchEntries = 10_000
)

// FlowLog holds the entries that have not been stored yet. Its zero value is empty.
type FlowLog struct {
	mu        sync.Mutex
	bySandbox map[string]*sandboxLog
	entries   int
}

type sandboxLog struct {
	entries   map[Destination]*Entry
	byOutcome map[Outcome]int
}

// Add counts traffic.
func (l *FlowLog) Add(sandboxID string, to Destination, amount Amount) {
	now := time.Now().UTC()
	l.mu.Lock()
	defer l.mu.Unlock()
	log := l.logOfLocked(sandboxID)
	limit := MaxEntries
	if l.entries >= crowdedEntries {
		limit = entriesWhenCrowded
	}
	if log.entries[to] == nil && log.byOutcome[to.Outcome] >= limit {
		to = Overflow(to.Outcome)
	}
	entry := log.entries[to]
	if entry == nil {
		entry = &Entry{Destination: to, FirstAt: now}
		log.entries[to] = entry
		log.byOutcome[to.Outcome]++
		l.entries++
	}
	entry.Count += amount.Count
	entry.Sent += amount.Sent
	entry.Received += amount.Received
	entry.LastAt = now
}

func (l *FlowLog) logOfLocked(sandboxID string) *sandboxLog {
	if l.bySandbox == nil {
		l.bySandbox = make(map[string]*sandboxLog)
	}
	log := l.bySandbox[sandboxID]
	if log == nil {
		log = &sandboxLog{entries: make(map[Destination]*Entry), byOutcome: make(map[Outcome]int)}
		l.bySandbox[sandboxID] = log
	}
	return log
}

// Take removes and returns one sandbox's entries. For AllSandboxes it takes the entries of as many sandboxes as make a batch.
func (l *FlowLog) Take(sandboxID string) map[string][]Entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	taken := make(map[string][]Entry)
	if sandboxID != AllSandboxes {
		if l.bySandbox[sandboxID] != nil {
			taken[sandboxID] = l.takeLocked(sandboxID)
		}
		return taken
	}
	count := 0
	for id := range l.bySandbox {
		taken[id] = l.takeLocked(id)
		count += len(taken[id])
		if count >= batchEntries {
			break
		}
	}
	return taken
}

func (l *FlowLog) takeLocked(sandboxID string) []Entry {
	var entries []Entry
	for _, entry := range l.bySandbox[sandboxID].entries {
		entries = append(entries, *entry)
	}
	l.entries -= len(entries)
	delete(l.bySandbox, sandboxID)
	return entries
}
