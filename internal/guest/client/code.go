package client

import (
	"context"
	"io"
	"slices"
	"strings"

	"ramet/internal/guest"
	"ramet/internal/guest/wire"
)

// RunCode starts a cell, and follows it.
func (c *Client) RunCode(ctx context.Context, cell guest.Cell) (*Output, error) {
	var code io.Reader
	if len(cell.Code) > wire.MaxMessage/16 { // Escaping can make it six times as long.
		code, cell.Code, cell.CodeFollows = strings.NewReader(cell.Code), "", true
	}
	return c.output(ctx, guest.MethodRunCode, cell, code)
}

// Contexts returns all the interpreters, or the one that it acts on.
func (c *Client) Contexts(ctx context.Context, request guest.ContextRequest) (all []guest.Context, err error) {
	call, err := c.open(ctx, guest.MethodContexts, request)
	if err != nil {
		return nil, err
	}
	defer call.close()
	err = gather(call, func(found guest.Context) error {
		if all = append(all, found); len(all) > guest.MaxContexts || !slices.Contains([]string{"idle", "busy", "dead"}, found.State) {
			return nonsense("an impossible context")
		}
		return nil
	})
	if err == nil && request.Op != guest.ListContexts && len(all) != 1 {
		err = nonsense("no single answer")
	}
	return all, err
}

// WarmUp has the preloaded interpreter run some Python, and leave no trace of it.
func (c *Client) WarmUp(ctx context.Context, code string) error {
	return c.do(ctx, guest.MethodWarmUp, code)
}
