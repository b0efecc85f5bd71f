package database

import (
	"context"
)

// ForAnotherNode returns a store on the same connections, for a simulated node to join with. It is not to be closed.
func (s *DB) ForAnotherNode() *DB {
	return newDB(&core{quick: s.quick, durable: s.durable, readers: s.readers, shared: &shared{lease: s.durable, slow: s.shared.slow, life: s.shared.life}})
}

// CatchUp does at once what would follow a great many writes in time: it numbers their events, and has the tables analysed.
func (s *DB) CatchUp(ctx context.Context) error {
	if err := s.numberEvents(ctx); err != nil {
		return err
	}
	_, err := s.shared.slow.exec(ctx, `VACUUM ANALYZE`)
	return err
}
