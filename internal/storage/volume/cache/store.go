package cache

// store is a map of bounded size. When it is full, it forgets the older half of its values.
type store[Key comparable, Value any] struct {
	limit                int
	young, old           map[Key]Value
	youngBytes, oldBytes int
}

// overhead is about what a value's key and its place in a map take.
const overhead = 128

func (s *store[Key, Value]) reset(limit int) { *s = store[Key, Value]{limit: limit} }

func (s *store[Key, Value]) bytes() int { return s.youngBytes + s.oldBytes }

func (s *store[Key, Value]) get(key Key) (value Value, found bool) {
	if value, found = s.young[key]; found {
		return value, true
	}
	value, found = s.old[key]
	return value, found
}

// fits reports whether put would keep a value of some size.
func (s *store[Key, Value]) fits(bytes int) bool { return bytes+overhead <= s.limit/2 }

// put goes on counting a value that it replaces, which may share its memory with others.
func (s *store[Key, Value]) put(key Key, value Value, bytes int) {
	if !s.fits(bytes) {
		return
	}
	s.charge(bytes)
	s.young[key] = value
}

// charge counts bytes that a value has grown by, or is about to take.
func (s *store[Key, Value]) charge(bytes int) {
	if s.young == nil || !s.fits(s.youngBytes+bytes) {
		s.old = s.young
		s.oldBytes = s.youngBytes
		s.young = make(map[Key]Value)
		s.youngBytes = 0
	}
	s.youngBytes += bytes + overhead
}
