package database

import "context"

// ForAnotherNode returns a view of a fleet's database on the same connections, for a simulated node to join with. The view must not be closed.
func (db *DB) ForAnotherNode() *DB {
	return newFleetDB(db.Fleet.self.lifetime, db.durable, db.durable, db.bulk)
}

// CatchUp does at once what would follow a great many writes to a fleet's database in time: it numbers their events, and analyses the tables.
func (db *DB) CatchUp(ctx context.Context) error {
	if err := db.dialect.numberEvents(ctx); err != nil {
		return err
	}
	return db.bulk.exec(ctx, `VACUUM ANALYZE`, nil)
}
