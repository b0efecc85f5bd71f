package fetcher

import (
	"bufio"
	"encoding/json"
	"io"

	"ramet/internal/storage/chunkstore"
)

// A server and its fetcher are of the same build. They exchange lines of JSON over the fetcher's standard input and output.
// The server sends the settings and then notices. The fetcher sends an empty report once it is ready, and then reports.

// maxMessageBytes is more than the largest notice or report takes.
const maxMessageBytes = 4 << 20

type settings struct {
	ImagesDir string
	Store     chunkstore.Access
	// Env has the variables that name a proxy.
	Env map[string]string
}

// Range is a part of a layer's data.
type Range struct {
	Layer          string
	Offset, Length int64
}

// Notice tells the fetcher to serve a project.
type Notice struct {
	Scope string
	// Floor is the part of the disk that the project must leave free, as in fairshare.Use.
	Floor int64
	// Image, if it is set, has just come to this node. The fetcher prefetches for it, and reports what its first starts read.
	Image    string  `json:",omitempty"`
	Prefetch []Range `json:",omitempty"`
	// Checked answers Report.Doubted. These layers' lists are now as good as the server can make them.
	Checked []string `json:",omitempty"`
}

// Report says what the fetcher has done for a project since its last report. The server trusts none of it.
type Report struct {
	Scope string
	// Project is the name behind the scope, once the fetcher has seen it in a list of chunks.
	Project string
	// Written is how many bytes have been put on the disk.
	Written int64
	// NeedsRoom says that a reader waits for room on the disk.
	NeedsRoom bool `json:",omitempty"`
	// Reads has what was read of each image, in the order of the reads.
	Reads map[string][]Range `json:",omitempty"`
	// Doubted has the layers whose list of chunks is unusable, or names an object that is.
	Doubted []string `json:",omitempty"`
	// Failures counts the fetches that have given a reader an error.
	Failures map[Cause]uint32 `json:",omitempty"`
	// Problem is the latest error, for the server's log.
	Problem string `json:",omitempty"`
}

type messageReader struct{ lines *bufio.Scanner }

func newMessageReader(r io.Reader) messageReader {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxMessageBytes)
	return messageReader{lines}
}

// read returns io.EOF once the other side has gone.
func (r messageReader) read(message any) error {
	if r.lines.Scan() {
		return json.Unmarshal(r.lines.Bytes(), message)
	}
	if err := r.lines.Err(); err != nil {
		return err
	}
	return io.EOF
}
