package lifecycle

import (
	"context"

	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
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
	// The sandboxes exist, and a retry will find them, so neither a caller that has gone nor a failed read may delete them.
	err := m.CheckGroup(context.WithoutCancel(ctx), joined[0].Project, joined[0].Group)
	if errdefs.Is(err, errdefs.NotFound) {
		m.DeleteAll(joined...)
		return err
	}
	if err != nil {
		m.Log.Warn("a group could not be read after sandboxes had joined it", "group", joined[0].Group, "error", err)
	}
	return nil
}
