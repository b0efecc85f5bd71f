package template

import (
	"sync"
)

// index is the copy in memory of all stored records. Its zero value is empty.
type index struct {
	mu sync.RWMutex
	// byProject has each project's records by NAME:TAG.
	byProject map[string]map[string]Record
}

func (x *index) replace(records []Record) {
	var fresh index
	fresh.put(records)
	x.mu.Lock()
	defer x.mu.Unlock()
	x.byProject = fresh.byProject
}

func (x *index) put(records []Record) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.byProject == nil {
		x.byProject = make(map[string]map[string]Record)
	}
	for _, r := range records {
		if x.byProject[r.Project] == nil {
			x.byProject[r.Project] = make(map[string]Record)
		}
		x.byProject[r.Project][r.Name] = r
	}
}

func (x *index) remove(project string, names []string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, name := range names {
		delete(x.byProject[project], name)
	}
}

func (x *index) get(project, name string) (_ Record, found bool) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	r, found := x.byProject[project][name]
	return r, found
}

func (x *index) count(project string) int {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return len(x.byProject[project])
}

// inProject returns a project's records that match, in no order.
func (x *index) inProject(project string, matches func(Record) bool) []Record {
	x.mu.RLock()
	defer x.mu.RUnlock()
	var found []Record
	for _, r := range x.byProject[project] {
		if matches(r) {
			found = append(found, r)
		}
	}
	return found
}

// all yields the records of all projects. The loop must not call the index.
func (x *index) all(yield func(Record) bool) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	for _, records := range x.byProject {
		for _, r := range records {
			if !yield(r) {
				return
			}
		}
	}
}
