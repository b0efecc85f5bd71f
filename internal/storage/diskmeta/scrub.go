package diskmeta

// Scrub gives put new content for each node of a committed store that still has a part of a deleted name.
func (s *Store) Scrub(put func(address uint64, page []byte) error) error { return s.tree.Scrub(put) }
