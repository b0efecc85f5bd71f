package lifecycle

import (
	"context"

	"ramet/internal/sandbox"
)

// CheckGroup refuses a group that new sandboxes cannot join. It reads the records, since another node may hold the group's lease.
func (m *Manager) CheckGroup(ctx context.Context, project, id string) error {
	if id == "" {
		return nil
	}
	stored, err := m.Records.Groups(ctx, id)
	if err != nil {
		return err
	}
	if len(stored) == 0 || stored[0].Project != project || stored[0].Ending {
		return sandbox.NoGroup(id)
	}
	return nil
}

// ConfirmGroup checks again once some sandboxes of one group are recorded, since the group's end may have missed them. If so, it deletes them.
func (m *Manager) ConfirmGroup(ctx context.Context, joined ...sandbox.Record) error {
	if err := m.CheckGroup(ctx, joined[0].Project, joined[0].Group); err != nil {
		m.DeleteAll(joined...)
		return err
	}
	return nil
}
