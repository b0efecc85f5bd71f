package database

import (
	"context"
	"database/sql"
	"slices"

	"ramet/internal/network/traffic"
)

const trafficColumns = `outcome, protocol, name, address, port, reason, count, sent, received, first_at, last_at`

// AddTraffic implements network.Store. Only one may run at a time.
func (s *NetworkStore) AddTraffic(ctx context.Context, sandboxID string, entries []traffic.Entry) error {
	stored, err := s.Traffic(ctx, sandboxID)
	if err != nil {
		return err
	}
	known, used := make(map[traffic.Destination]bool), make(map[traffic.Outcome]int)
	for _, e := range stored {
		known[e.Destination] = true
		used[e.Outcome]++
	}
	const batch = 50 // so that a create never waits long for its own write
	for some := range slices.Chunk(entries, batch) {
		var all []statement
		for _, e := range some {
			if !known[e.Destination] && e.Protocol != traffic.Other {
				if used[e.Outcome]++; used[e.Outcome] > traffic.MaxEntries {
					e.Destination = traffic.Overflow(e.Outcome)
				}
			}
			all = append(all, statement{addTraffic, []any{
				sandboxID, e.Outcome, e.Protocol, e.Name, e.Address, e.Port, e.Reason, e.Count, e.Sent, e.Received, toMicros(e.FirstAt), toMicros(e.LastAt),
			}})
		}
		if err := s.quick.transact(ctx, all...); err != nil {
			return err
		}
	}
	return nil
}

const addTraffic = `INSERT INTO traffic (sandbox_id, ` + trafficColumns + `) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
	ON CONFLICT (sandbox_id, outcome, protocol, name, address, port, reason) DO UPDATE SET
	count = traffic.count + excluded.count, sent = traffic.sent + excluded.sent, received = traffic.received + excluded.received, last_at = excluded.last_at`

// Traffic implements network.Store.
func (s *NetworkStore) Traffic(ctx context.Context, sandboxID string) ([]traffic.Entry, error) {
	return selectAll(ctx, s.readers, func(rows *sql.Rows) (e traffic.Entry, err error) {
		var first, last int64
		err = rows.Scan(&e.Outcome, &e.Protocol, &e.Name, &e.Address, &e.Port, &e.Reason, &e.Count, &e.Sent, &e.Received, &first, &last)
		e.FirstAt, e.LastAt = fromMicros(first), fromMicros(last)
		return e, err
	}, `SELECT `+trafficColumns+` FROM traffic WHERE sandbox_id = ? ORDER BY last_at DESC`, sandboxID)
}
