package client

import (
	"context"
	"io"
	"slices"

	"ramet/internal/guest"
	"ramet/internal/guest/wire"
	"ramet/internal/sys/errdefs"
)

// MaxListed is the most entries that List returns.
const MaxListed = 100_000

// Stat describes a file.
func (c *Client) Stat(ctx context.Context, request guest.FileRequest) (guest.FileInfo, error) {
	return c.fileCall(ctx, guest.MethodStat, request, nil)
}

// MakeDir makes a directory and its parents.
func (c *Client) MakeDir(ctx context.Context, request guest.FileRequest) (guest.FileInfo, error) {
	return c.fileCall(ctx, guest.MethodMakeDir, request, nil)
}

// Move renames a file or a directory.
func (c *Client) Move(ctx context.Context, request guest.FileRequest) (guest.FileInfo, error) {
	return c.fileCall(ctx, guest.MethodMove, request, nil)
}

// Write replaces a file with data, or on any error leaves it as it was.
func (c *Client) Write(ctx context.Context, request guest.FileRequest, data io.Reader) (guest.FileInfo, error) {
	if request.Exclusive {
		// This spares the data, and is the only check in a sandbox whose agent does not know the field.
		if taken, err := c.Stat(ctx, request); err == nil {
			return guest.FileInfo{}, errdefs.New(errdefs.Conflict, "write %s: file exists", taken.Path)
		}
	}
	return c.fileCall(ctx, guest.MethodWrite, request, data)
}

// Unpack extracts a tar archive into a directory.
func (c *Client) Unpack(ctx context.Context, request guest.FileRequest, data io.Reader) (guest.FileInfo, error) {
	return c.fileCall(ctx, guest.MethodUnpack, request, data)
}

// Remove removes a file or a directory.
func (c *Client) Remove(ctx context.Context, request guest.FileRequest) error {
	return c.do(ctx, guest.MethodRemove, request)
}

func (c *Client) fileCall(ctx context.Context, method wire.Tag, request guest.FileRequest, data io.Reader) (info guest.FileInfo, err error) {
	call, err := c.open(ctx, method, request)
	if err != nil {
		return info, err
	}
	defer call.close()
	if data != nil {
		if err := call.send(data); err != nil {
			return info, err
		}
	}
	if err := call.expect(&info); err != nil {
		return info, err
	}
	return info, checkFile(info)
}

func checkFile(info guest.FileInfo) error {
	if !slices.Contains([]guest.FileType{guest.Regular, guest.Directory, guest.Symlink, guest.OtherFile}, info.Type) || info.Mode > 0o7777 {
		return badAnswer("an impossible file")
	}
	return nil
}

// List describes what is in a directory.
func (c *Client) List(ctx context.Context, request guest.FileRequest, allowance *Allowance) ([]guest.FileInfo, error) {
	call, err := c.open(ctx, guest.MethodList, request)
	if err != nil {
		return nil, err
	}
	defer call.close()
	var all []guest.FileInfo
	err = gather(call, func(batch []guest.FileInfo) error {
		all = append(all, batch...)
		if len(all) > MaxListed {
			return errdefs.New(errdefs.TooLarge, "%s has more than %d entries, which is the most that one list holds", request.Path, MaxListed)
		}
		for _, info := range batch {
			if err := checkFile(info); err != nil {
				return err
			}
			if err := allowance.TakeFile(info); err != nil {
				return err
			}
		}
		return nil
	})
	return all, err
}

// Read opens a file.
func (c *Client) Read(ctx context.Context, request guest.FileRequest) (io.ReadCloser, error) {
	return c.download(ctx, guest.MethodRead, request)
}

// Pack returns a directory as a tar archive.
func (c *Client) Pack(ctx context.Context, request guest.FileRequest) (io.ReadCloser, error) {
	return c.download(ctx, guest.MethodPack, request)
}

func (c *Client) download(ctx context.Context, method wire.Tag, request guest.FileRequest) (io.ReadCloser, error) {
	call, err := c.open(ctx, method, request)
	if err != nil {
		return nil, err
	}
	if err := call.expect(new(guest.FileInfo)); err != nil {
		call.close()
		return nil, err
	}
	return &download{call: call, data: guest.DataReader{Stream: call.stream}}, nil
}

type download struct {
	call *call
	data guest.DataReader
}

func (d *download) Read(p []byte) (int, error) {
	n, err := d.data.Read(p)
	return n, d.call.sanitize(err)
}

func (d *download) Close() error {
	d.call.close()
	return nil
}
