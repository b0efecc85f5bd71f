package builtin

import (
	"errors"
	"io"
	"os"
)

// Joined reads several files as if each followed the one before it.
type Joined []*io.SectionReader

// Join borrows the files, which the caller closes.
func Join(files ...*os.File) (Joined, error) {
	var joined Joined
	for _, file := range files {
		info, err := file.Stat()
		if err != nil {
			return nil, err
		}
		joined = append(joined, io.NewSectionReader(file, 0, info.Size()))
	}
	return joined, nil
}

// Size returns the size of all files together.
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
