package sharedstore

import (
	"context"
	"sort"
	"sync"

	"ramet/internal/storage/chunkstore"
)

// chunkReader reads a stored file without putting it on the disk. It is not safe for concurrent use.
type chunkReader struct {
	objects *chunkstore.Client
	key     *chunkstore.Key
	chunks  []*chunkstore.Chunk
	// buffered has the data of the chunks that were downloaded last.
	buffered map[*chunkstore.Chunk][]byte
}

// readAhead is how many chunks are downloaded together.
const readAhead = 8

func (r *chunkReader) ReadAt(p []byte, offset int64) (int, error) {
	clear(p) // What no chunk has is zeros.
	end := offset + int64(len(p))
	first := sort.Search(len(r.chunks), func(i int) bool {
		runs := r.chunks[i].Runs
		last := runs[len(runs)-1]
		return last.Offset+last.Length > offset
	})
	for i := first; i < len(r.chunks) && r.chunks[i].Runs[0].Offset < end; i++ {
		data, err := r.dataOf(i)
		if err != nil {
			return 0, err
		}
		for _, run := range r.chunks[i].Runs {
			from := max(run.Offset, offset)
			to := min(run.Offset+run.Length, end)
			if from < to {
				copy(p[from-offset:], data[from-run.Offset:to-run.Offset])
			}
			data = data[run.Length:]
		}
	}
	return len(p), nil
}

// dataOf returns the data of the chunk at an index. If it must download the chunk, it downloads the next few too.
func (r *chunkReader) dataOf(index int) ([]byte, error) {
	if data := r.buffered[r.chunks[index]]; data != nil {
		return data, nil
	}
	var mu sync.Mutex
	r.buffered = make(map[*chunkstore.Chunk][]byte)
	wanted := r.chunks[index:min(index+readAhead, len(r.chunks))]
	err := r.objects.ReadChunks(r.key, wanted, func(_ context.Context, chunk *chunkstore.Chunk, data []byte) error {
		mu.Lock()
		defer mu.Unlock()
		r.buffered[chunk] = data
		return nil
	})
	return r.buffered[r.chunks[index]], err
}
