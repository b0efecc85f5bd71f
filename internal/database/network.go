package database

import (
	"context"
	"slices"

	"ramet/internal/network/controller"
	"ramet/internal/network/traffic"
)

// NetworkStore stores the projects' network ceilings, and the sandboxes' flow logs.
type NetworkStore struct{ *core }

// PutCeiling implements controller.Store.
func (s *NetworkStore) PutCeiling(ctx context.Context, project string, ceiling controller.Ceiling) error {
	defer s.dialect.cachedTableChanged(ctx)
	const query = `INSERT INTO ceilings (project, ceiling) VALUES (@project, @ceiling) ON CONFLICT (project) DO UPDATE SET ceiling = excluded.ceiling`
	return s.durable.exec(ctx, query, params{"project": project, "ceiling": asJSON(&ceiling)})
}

// Ceilings implements controller.Store.
func (s *NetworkStore) Ceilings(ctx context.Context) (map[string]controller.Ceiling, error) {
	return selectMap(ctx, s.readers, asJSON[controller.Ceiling], `SELECT project AS key, ceiling AS value FROM ceilings`)
}

// trafficRow is an entry in a sandbox's flow log.
type trafficRow struct {
	sandboxID string
	traffic.Entry
}

func trafficColumns(e *traffic.Entry) columns {
	return columns{
		"outcome":  &e.Outcome,
		"protocol": &e.Protocol,
		"name":     &e.Name,
		"address":  &e.Address,
		"port":     &e.Port,
		"reason":   &e.Reason,
		"count":    &e.Count,
		"sent":     &e.Sent,
		"received": &e.Received,
		"first_at": micros{&e.FirstAt},
		"last_at":  micros{&e.LastAt},
	}
}

func trafficRowColumns(r *trafficRow) columns {
	return trafficColumns(&r.Entry).with(columns{"sandbox_id": &r.sandboxID})
}

var (
	selectTraffic = `SELECT ` + columnList(trafficColumns) + ` FROM traffic WHERE sandbox_id = @sandbox_id ORDER BY last_at DESC`
	addTraffic    = insertInto("traffic", trafficRowColumns) + `
		ON CONFLICT (sandbox_id, outcome, protocol, name, address, port, reason) DO UPDATE SET
		count = traffic.count + excluded.count, sent = traffic.sent + excluded.sent, received = traffic.received + excluded.received,
		last_at = excluded.last_at`
)

// Traffic implements controller.Store.
func (s *NetworkStore) Traffic(ctx context.Context, sandboxID string) ([]traffic.Entry, error) {
	return selectAll(ctx, s.readers, trafficColumns, selectTraffic, params{"sandbox_id": sandboxID})
}

// AddTraffic implements controller.Store. Only one call may run at a time.
func (s *NetworkStore) AddTraffic(ctx context.Context, sandboxID string, entries []traffic.Entry) error {
	stored, err := s.Traffic(ctx, sandboxID)
	if err != nil {
		return err
	}
	// The batches are small, so that a create never waits long for its own write.
	for batch := range slices.Chunk(withOverflow(stored, entries), 50) {
		var statements []statement
		for _, entry := range batch {
			statements = append(statements, newStatement(addTraffic, trafficRowColumns(&trafficRow{sandboxID, entry})))
		}
		if err := s.quick.transact(ctx, statements...); err != nil {
			return err
		}
	}
	return nil
}

// withOverflow returns the added entries. Those for which the flow log has no more room count towards their outcome's overflow entry.
func withOverflow(stored, added []traffic.Entry) []traffic.Entry {
	known := make(map[traffic.Destination]bool)
	used := make(map[traffic.Outcome]int)
	for _, entry := range stored {
		known[entry.Destination] = true
		used[entry.Outcome]++
	}
	added = slices.Clone(added)
	for i, entry := range added {
		if known[entry.Destination] || entry.Protocol == traffic.Other {
			continue
		}
		used[entry.Outcome]++
		if used[entry.Outcome] > traffic.MaxEntries {
			added[i].Destination = traffic.Overflow(entry.Outcome)
		}
	}
	return added
}
