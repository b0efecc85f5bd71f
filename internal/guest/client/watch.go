package client

import (
	"context"
	"slices"

	"ramet/internal/guest"
)

// Watcher reports changes to files.
type Watcher struct{ call *call }

// Watch returns once the watch is in place.
func (c *Client) Watch(ctx context.Context, request guest.FileRequest) (*Watcher, error) {
	call, err := c.open(ctx, guest.MethodWatch, request)
	if err != nil {
		return nil, err
	}
	if err := call.expect(new(guest.FileEvent)); err != nil {
		call.close()
		return nil, err
	}
	return &Watcher{call}, nil
}

// Next waits for a change. It returns io.EOF once the watched path is gone.
func (w *Watcher) Next() (guest.FileEvent, error) {
	var event guest.FileEvent
	if err := w.call.next(&event); err != nil {
		return event, err
	}
	return event, checkEvent(event)
}

// Close ends the watch.
func (w *Watcher) Close() { w.call.close() }

func checkEvent(event guest.FileEvent) error {
	if !slices.Contains([]string{"create", "write", "remove", "rename", "chmod"}, event.Type) {
		return badAnswer("an impossible event")
	}
	if event.File != nil {
		return checkFile(*event.File)
	}
	return nil
}

// KeepWatch starts a watch whose events the agent gathers. It lasts through pauses and forks.
func (c *Client) KeepWatch(ctx context.Context, request guest.FileRequest) error {
	return c.do(ctx, guest.MethodKeepWatch, request)
}

// TakeEvents returns the events that a kept watch has gathered since the last call.
func (c *Client) TakeEvents(ctx context.Context, watcher string, allowance *Allowance) ([]guest.FileEvent, error) {
	call, err := c.open(ctx, guest.MethodTakeEvents, guest.FileRequest{Watcher: watcher})
	if err != nil {
		return nil, err
	}
	defer call.close()
	var all []guest.FileEvent
	err = gather(call, func(event guest.FileEvent) error {
		all = append(all, event)
		if err := checkEvent(event); err != nil {
			return err
		}
		if event.File == nil {
			return allowance.TakeFile(guest.FileInfo{Path: event.Name})
		}
		return allowance.TakeFile(*event.File)
	})
	return all, err
}

// EndWatch ends a kept one.
func (c *Client) EndWatch(ctx context.Context, watcher string) error {
	return c.do(ctx, guest.MethodEndWatch, guest.FileRequest{Watcher: watcher})
}
