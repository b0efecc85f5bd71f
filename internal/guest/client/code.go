package client

import (
	"context"
	"slices"
	"strings"

	"ramet/internal/guest"
	"ramet/internal/guest/wire"
)

// RunCode starts a cell, and follows it.
func (c *Client) RunCode(ctx context.Context, cell guest.Cell) (*Output, error) {
	// Escaping can make the code six times as long.
	if len(cell.Code) <= wire.MaxMessage/16 {
		return c.output(ctx, guest.MethodRunCode, cell, nil)
	}
	code := strings.NewReader(cell.Code)
	cell.Code = ""
	cell.CodeFollows = true
	return c.output(ctx, guest.MethodRunCode, cell, code)
}

// Contexts returns all the interpreters, or the one that it acts on.
func (c *Client) Contexts(ctx context.Context, request guest.ContextRequest) ([]guest.Context, error) {
	call, err := c.open(ctx, guest.MethodContexts, request)
	if err != nil {
		return nil, err
	}
	defer call.close()
	var all []guest.Context
	err = gather(call, func(found guest.Context) error {
		all = append(all, found)
		if len(all) > guest.MaxContexts || !slices.Contains([]string{"idle", "busy", "dead"}, found.State) {
			return badAnswer("an impossible context")
		}
		return nil
	})
	if err == nil && request.Op != guest.ListContexts && len(all) != 1 {
		return all, badAnswer("no single answer")
	}
	return all, err
}

// WarmUp has the preloaded interpreter run some Python, and leave no trace of it.
func (c *Client) WarmUp(ctx context.Context, code string) error {
	return c.do(ctx, guest.MethodWarmUp, code)
}
