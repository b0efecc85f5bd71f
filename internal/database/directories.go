package database

import (
	"context"

	"ramet/internal/storage/datadir"
)

// DirectoryStore stores how far each data directory's records have come. A server can thus tell that it was given an older copy of its database.
type DirectoryStore struct{ *core }

// Position implements datadir.Store.
func (s *DirectoryStore) Position(ctx context.Context, directory string) (datadir.Position, error) {
	resultColumns := func(p *datadir.Position) columns { return columns{"run": &p.Run, "serial": &p.Serial} }
	return selectFirst(ctx, s.readers, resultColumns, `SELECT run, serial FROM data_directories WHERE id = @id`, params{"id": directory})
}

// BeginRun implements datadir.Store.
func (s *DirectoryStore) BeginRun(ctx context.Context, directory, run string) error {
	const query = `INSERT INTO data_directories (id, run, serial) VALUES (@id, @run, 0) ON CONFLICT (id) DO UPDATE SET run = excluded.run, serial = 0`
	return s.durable.exec(ctx, query, params{"id": directory, "run": run})
}

// Advance implements datadir.Store.
func (s *DirectoryStore) Advance(ctx context.Context, directory, run string, how datadir.Durability) (int64, error) {
	in := s.quick
	if how == datadir.Synced {
		in = s.durable
	}
	const query = `UPDATE data_directories SET serial = serial + 1 WHERE id = @id AND run = @run`
	advanced, err := in.change(ctx, query, params{"id": directory, "run": run})
	if err != nil || !advanced {
		return 0, err
	}
	position, err := s.Position(ctx, directory) // Nobody else raises the serial in between.
	return position.Serial, err
}
