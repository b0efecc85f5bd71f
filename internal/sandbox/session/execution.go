package session

import (
	"context"
	"errors"
	"io"

	"ramet/internal/guest"
	"ramet/internal/guest/client"
)

// Execution is a cell that has ended. It must be closed.
type Execution struct {
	Result
	// Values are what the cell has shown, in order.
	Values []*CellResult
	Error  *CellError

	// allowance bounds the memory that Values take.
	allowance *client.Allowance
	// dropping has each type of event of which one has not fitted. Later ones are dropped too, so that there is no gap.
	dropping map[string]bool
}

// ExecCode runs a cell to its end. With an idempotency key, running it a second time finds the first.
func (s *Session) ExecCode(ctx context.Context, cell guest.Cell, idempotencyKey string) (*Execution, error) {
	run, err := s.RunCode(ctx, cell, idempotencyKey)
	if err != nil {
		return nil, err
	}
	defer run.Close()
	execution := &Execution{Result: s.newResult(), allowance: s.NewAllowance(), dropping: make(map[string]bool)}
	if err := execution.gatherEvents(run); err != nil {
		execution.Close()
		return nil, err
	}
	return execution, nil
}

// Close frees the output and the values.
func (e *Execution) Close() {
	e.allowance.Release()
	e.Result.Close()
}

func (e *Execution) gatherEvents(run *CellRun) error {
	for {
		event, err := run.Next()
		if errors.Is(err, io.EOF) {
			return e.finish(run.Process())
		}
		if err != nil {
			return err
		}
		if e.dropping[event.Type] || !e.keep(event) {
			e.dropping[event.Type] = true
			e.Truncated = true
		}
	}
}

// keep takes an event whole or not at all, so that no character is cut, and reports which.
func (e *Execution) keep(event CellEvent) bool {
	switch event.Type {
	case "stdout":
		return addWhole(e.Stdout, event.Text)
	case "stderr":
		return addWhole(e.Stderr, event.Text)
	case "result":
		if !e.allowance.Take(sizeOf(event.Result)) {
			return false
		}
		e.Values = append(e.Values, event.Result)
		e.Truncated = e.Truncated || event.Result.Truncated
		return true
	case "error":
		e.Error = event.Error
		return true
	}
	return false
}

func addWhole(gathered *Gathered, text string) bool {
	return len(text) <= gathered.Room() && gathered.Add([]byte(text))
}

// sizeOf is about the memory that a value takes.
func sizeOf(value *CellResult) int {
	const perMediaType = 512
	size := 0
	for mediaType, data := range value.Data {
		size += len(mediaType) + len(data) + perMediaType
	}
	return size
}
