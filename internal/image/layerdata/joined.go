package layerdata

import (
	"errors"
	"io"
)

// Joined reads several parts as if each followed the one before it.
type Joined []*io.SectionReader

// Size returns the size of all parts together.
func (j Joined) Size() (total int64) {
	for _, part := range j {
		total += part.Size()
	}
	return total
}

// ReadAt implements io.ReaderAt.
func (j Joined) ReadAt(p []byte, offset int64) (int, error) {
	done := 0
	for _, part := range j {
		if offset < part.Size() && done < len(p) {
			n, err := part.ReadAt(p[done:], offset)
			done += n
			if err != nil && !errors.Is(err, io.EOF) {
				return done, err
			}
		}
		offset = max(0, offset-part.Size())
	}
	if done < len(p) {
		return done, io.EOF
	}
	return done, nil
}
