package cache

import "testing"

func TestAStoreStaysWithinItsLimit(t *testing.T) {
	const limit, each, count = 100_000, 1000, 1000
	var s store[int, bool]
	s.reset(limit)
	for key := range count {
		s.put(key, true, each)
		if held := (len(s.young) + len(s.old)) * each; held > limit {
			t.Fatalf("it holds %d bytes", held)
		}
	}
	if _, found := s.get(count - limit/each/4); !found {
		t.Error("it has forgotten a recent value")
	}
	s.put(count, true, limit)
	if _, found := s.get(count); found {
		t.Error("it has kept a value that is too large")
	}
}
