package fetcher

import (
	"container/list"
	"sync"
	"time"
)

const (
	maxSpareBytes = 64 << 20
	// The spares are dropped once none has been added for spareLifetime.
	spareLifetime = 30 * time.Second
)

// spares holds the objects of chunks that lie next to a miss, as they came from the store.
//
// More than half of those chunks are never read. In memory they cost neither disk space nor the time to decompress them.
// And a read of one still comes as a request, from which the fetcher learns where to read ahead.
// An object's name begins with the id of its project's key, so no project gets another's.
type spares struct {
	mu     sync.Mutex
	byName map[string]*list.Element
	// byAge has each spare, the oldest first.
	byAge  list.List
	bytes  int
	expiry *time.Timer
}

type spare struct {
	name   string
	sealed []byte
}

func (s *spares) add(name string, sealed []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byName == nil {
		s.byName = make(map[string]*list.Element)
		s.expiry = time.AfterFunc(spareLifetime, s.expire)
	}
	s.expiry.Reset(spareLifetime)
	s.takeLocked(name)
	s.byName[name] = s.byAge.PushBack(spare{name: name, sealed: sealed})
	s.bytes += cap(sealed)
	s.shrinkLocked(maxSpareBytes)
}

// take removes a spare, and returns it or nil.
func (s *spares) take(name string) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.takeLocked(name)
}

func (s *spares) takeLocked(name string) []byte {
	element := s.byName[name]
	if element == nil {
		return nil
	}
	delete(s.byName, name)
	sealed := s.byAge.Remove(element).(spare).sealed
	s.bytes -= cap(sealed)
	return sealed
}

func (s *spares) shrinkLocked(bytes int) {
	for s.bytes > bytes {
		s.takeLocked(s.byAge.Front().Value.(spare).name)
	}
}

func (s *spares) expire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shrinkLocked(0)
}
