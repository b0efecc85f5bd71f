package sharedstore

import (
	"context"
	"io"
	"io/fs"
	"os"
	"sort"
	"strings"
	"sync"

	"ramet/internal/storage/chunkstore"
	"ramet/internal/sys/hostfile"
)

// Folder is the bundles of one kind, each of one file.
type Folder struct {
	*Depot
	Kind string
}

// Has is Depot.Has.
func (f Folder) Has(ctx context.Context, name string) (bool, error) {
	return f.Depot.Has(ctx, f.Kind+name)
}

// Put stores a file under a project's key, unless one has the name. The files that it needs must be there.
func (f Folder) Put(ctx context.Context, project, name string, file *os.File, needs ...string) error {
	defer f.locks.Lock(f.Kind + name)()
	info, err := file.Stat()
	if err != nil {
		return err
	} else if has, err := f.Has(ctx, name); has || err != nil {
		return err
	}
	b := Bundle{Name: f.Kind + name, Details: Details{Size: info.Size()}}
	for _, needed := range needs {
		b.Needs = append(b.Needs, f.Kind+needed)
	}
	return f.put(ctx, project, b, []string{"file"}, func(string) (*os.File, error) { return os.Open(hostfile.PathOf(file)) })
}

// Needs returns what Put was given. It returns fs.ErrNotExist if there is no such file, as the next two do.
func (f Folder) Needs(ctx context.Context, name string) (needs []string, err error) {
	b, err := f.config.Store.Bundle(ctx, f.Kind+name, false)
	for _, needed := range b.Needs {
		needs = append(needs, strings.TrimPrefix(needed, f.Kind))
	}
	if err == nil && b.Name == "" {
		err = fs.ErrNotExist
	}
	return needs, err
}

func (f Folder) openFile(ctx context.Context, name string) (*opened, error) {
	o, err := f.open(ctx, f.Kind+name)
	if err == nil && (o == nil || len(o.contents) != 1) {
		err = fs.ErrNotExist
	}
	return o, err
}

// Get fills an empty file.
func (f Folder) Get(ctx context.Context, name string, into *os.File) error {
	o, err := f.openFile(ctx, name)
	if err != nil {
		return err
	} else if err := into.Truncate(o.Details.Size); err != nil {
		return err
	}
	return f.bucket.Fill(o.key, o.contents[0].Chunks, into)
}

// Open returns a file that is fetched as it is read.
func (f Folder) Open(ctx context.Context, name string) (io.ReadSeeker, error) {
	o, err := f.openFile(ctx, name)
	if err != nil {
		return nil, err
	}
	return io.NewSectionReader(&reader{from: f.bucket, key: o.key, chunks: o.contents[0].Chunks}, 0, o.Details.Size), nil
}

// reader has one reader at a time, and holds the chunks that it has last fetched.
type reader struct {
	from   *chunkstore.Store
	key    *chunkstore.Key
	chunks []*chunkstore.Chunk
	held   map[*chunkstore.Chunk][]byte
}

func (r *reader) ReadAt(p []byte, offset int64) (int, error) {
	clear(p) // What no chunk has is zeros.
	end := offset + int64(len(p))
	first := sort.Search(len(r.chunks), func(i int) bool {
		last := r.chunks[i].Runs[len(r.chunks[i].Runs)-1]
		return last.Offset+last.Length > offset
	})
	for i := first; i < len(r.chunks) && r.chunks[i].Runs[0].Offset < end; i++ {
		if err := r.hold(i); err != nil {
			return 0, err
		}
		data := r.held[r.chunks[i]]
		for _, run := range r.chunks[i].Runs {
			if from, to := max(run.Offset, offset), min(run.Offset+run.Length, end); from < to {
				copy(p[from-offset:], data[from-run.Offset:to-run.Offset])
			}
			data = data[run.Length:]
		}
	}
	return len(p), nil
}

// hold fetches a chunk with the next few, unless it is held.
func (r *reader) hold(index int) error {
	if r.held[r.chunks[index]] != nil {
		return nil
	}
	var mu sync.Mutex
	r.held = make(map[*chunkstore.Chunk][]byte)
	return r.from.Each(r.key, r.chunks[index:min(index+8, len(r.chunks))], func(_ context.Context, c *chunkstore.Chunk, data []byte) error {
		mu.Lock()
		defer mu.Unlock()
		r.held[c] = data
		return nil
	})
}
