package client

import (
	"ramet/internal/fault"
	"ramet/internal/guest"
)

// MaxGathered is how much of the server's memory one sandbox's answers may hold together.
const MaxGathered = 64 << 20

// Allowance counts the bytes of one answer that is gathered in memory.
type Allowance struct {
	client *Client
	taken  int64
}

// NewAllowance returns an empty allowance, to be released once the answer has left.
func (c *Client) NewAllowance() *Allowance { return &Allowance{client: c} }

// Take reports whether there is room for more bytes.
func (a *Allowance) Take(bytes int) bool {
	const always = 64 << 10 // Small answers do not suffer for large ones.
	if a.client.gathered.Add(int64(bytes)) > MaxGathered && a.taken+int64(bytes) > always {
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
	if !a.Take(size) {
		return fault.New(fault.LimitReached, "the answers in progress of one sandbox may hold %d MiB", MaxGathered>>20)
	}
	return nil
}

// Release gives back all that was taken.
func (a *Allowance) Release() {
	a.client.gathered.Add(-a.taken)
	a.taken = 0
}
