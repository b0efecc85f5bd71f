package session

import (
	"cmp"
	"context"
	"regexp"
	"strings"

	"ramet/internal/guest"
	"ramet/internal/guest/client"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

var shellName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// RunCode starts a cell. With an idempotency key, starting it a second time finds the first.
func (s *Session) RunCode(ctx context.Context, cell guest.Cell, idempotencyKey string) (*CellRun, error) {
	if err := checkCell(cell); err != nil {
		return nil, err
	}
	cell.Language = guest.FullName(cell.Language)
	cell.Context = guest.FullName(cell.Context)
	if cell.Context == "" {
		cell.Language = cmp.Or(cell.Language, guest.Python)
	}
	firstTry := cell
	firstTry.Resume = false
	cell.ID, cell.Fingerprint = processID(cellPrefix, idempotencyKey, firstTry)
	cell.Code = strings.TrimPrefix(cell.Code, "\uFEFF") // Editors on Windows begin a file with this mark.
	cell.Env = s.env

	step := sandbox.Step{Kind: sandbox.CellStep, Command: cell.Code}
	output, err := s.startAndFollow(ctx, step, func(ctx context.Context) (*client.Output, error) {
		return s.agent.RunCode(ctx, cell)
	})
	if err != nil {
		return nil, err
	}
	return s.newCellRun(output), nil
}

func checkCell(cell guest.Cell) error {
	if len(cell.Code) > guest.MaxCodeBytes {
		return errdefs.Field("code", "takes %d bytes, and the limit is %d; write a file and read that", len(cell.Code), guest.MaxCodeBytes)
	}
	if err := sandbox.CheckEnv(cell.OwnEnv); err != nil {
		return err
	}
	for name := range cell.OwnEnv {
		if !shellName.MatchString(name) {
			return errdefs.Field("env", "%.100q is not a name of letters, digits and underscores", name)
		}
	}
	return nil
}

// RunCodeOrRestart is RunCode for a protocol that knows no dead interpreters. It starts such an interpreter again.
func (s *Session) RunCodeOrRestart(ctx context.Context, cell guest.Cell) (*CellRun, error) {
	run, err := s.RunCode(ctx, cell, "")
	if !errdefs.Is(err, errdefs.Conflict) {
		return run, err
	}
	dead := guest.Context{ID: cmp.Or(cell.Context, cell.Language, guest.Python)}
	if _, err := s.Contexts(ctx, guest.ContextRequest{Op: guest.RestartContext, Context: dead}, ""); err != nil {
		return nil, err
	}
	return s.RunCode(ctx, cell, "")
}

// ReadCell returns what is kept of an earlier cell's events.
func (s *Session) ReadCell(ctx context.Context, id string) (*CellRun, error) {
	output, err := s.Follow(ctx, guest.Attach{ID: id, From: guest.Offsets{-1, -1}, Cell: true})
	if err != nil {
		return nil, err
	}
	return s.newCellRun(output), nil
}

// Contexts lists or acts on the sandbox's interpreters.
func (s *Session) Contexts(ctx context.Context, request guest.ContextRequest, idempotencyKey string) ([]guest.Context, error) {
	if request.Op == guest.CreateContext {
		request.Language = cmp.Or(guest.FullName(request.Language), guest.Python)
		request.ID, _ = processID(contextPrefix, idempotencyKey, nil)
		if err := checkCommand(&guest.Command{Line: request.Language, Dir: request.Dir, User: request.User}); err != nil {
			return nil, err
		}
	}
	request.ID = guest.FullName(request.ID)
	request.Env = s.env
	return s.agent.Contexts(ctx, request)
}
