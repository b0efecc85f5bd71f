package client

import (
	"cmp"

	"ramet/internal/guest"
	"ramet/internal/guest/wire"
	"ramet/internal/project/fairshare"
	"ramet/internal/sys/errdefs"
)

// MaxGathered is how much one sandbox's answers may hold together.
const MaxGathered = 64 << 20

// ChargeTo counts the guest's later streams and answers towards a project's share of the server's buffers. Repeating it does nothing.
func (c *Client) ChargeTo(account fairshare.Account) {
	if c.account.Load() != nil {
		return
	}
	c.SetBudget(func() wire.Budget { return account.Hold() }, fairshare.Full(errdefs.Unavailable))
	c.account.Store(&account)
}

// Allowance counts the bytes of one answer that is gathered.
type Allowance struct {
	client *Client
	taken  int64
	memory *fairshare.Hold
}

// NewAllowance returns an empty allowance, to be released once the answer has left.
func (c *Client) NewAllowance() *Allowance {
	account := cmp.Or(c.account.Load(), new(fairshare.Account))
	return &Allowance{client: c, memory: account.Hold()}
}

// Take reports whether there is room for more bytes in the server's memory.
func (a *Allowance) Take(bytes int) bool { return a.take(bytes) == nil }

func (a *Allowance) take(bytes int) error {
	if !a.memory.Take(int64(bytes)) {
		return fairshare.Full(errdefs.LimitReached)
	}
	if !a.TakeSpooled(bytes) {
		a.memory.Give(int64(bytes))
		return errdefs.New(errdefs.LimitReached, "the answers in progress of one sandbox may hold %d MiB", MaxGathered>>20)
	}
	return nil
}

// TakeSpooled is Take for bytes whose memory the caller counts by itself.
func (a *Allowance) TakeSpooled(bytes int) bool {
	// Small answers do not suffer for large ones.
	if a.client.gathered.Add(int64(bytes)) > MaxGathered && a.taken+int64(bytes) > fairshare.Uncounted {
		a.client.gathered.Add(-int64(bytes))
		return false
	}
	a.taken += int64(bytes)
	return true
}

// TakeFile takes the room of a file's description.
func (a *Allowance) TakeFile(info guest.FileInfo) error {
	const fixedSize = 200
	size := fixedSize + len(info.Path) + len(info.Target) + len(info.Resolved) + len(info.ResolvedType) + len(info.Owner) + len(info.Group)
	for name, value := range info.Metadata {
		size += len(name) + len(value) + 50
	}
	return a.take(size)
}

// Release gives back all that was taken.
func (a *Allowance) Release() {
	a.client.gathered.Add(-a.taken)
	a.taken = 0
	a.memory.Release()
}
