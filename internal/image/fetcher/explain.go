package fetcher

import (
	"errors"
	"io"
	"time"

	"ramet/internal/image/layerdata"
	"ramet/internal/sys/errdefs"
)

// clockSlack allows for a guest's clock, which may differ a little from the host's.
const clockSlack = 2 * time.Second

// ErrorSince returns the errdefs.ImageUnavailable error for a read that has failed since some moment. It takes a name as LastFailure does.
func ErrorSince(imagesDir, image string, since time.Time) error {
	failure, found := LastFailure(imagesDir, image)
	if !found || failure.At.Before(since.Add(-clockSlack)) {
		// The reader may have waited in vain for a fetcher, or its sandbox was on another node at the time.
		return errdefs.New(errdefs.ImageUnavailable, "%s; the server's log may say why", whatFailed)
	}
	return failure.Err()
}

// Explain gives its cause to the error of a read that began at some moment, if that error says that data has not come.
func Explain(imagesDir, image string, began time.Time, err error) error {
	if !errors.Is(err, layerdata.ErrNotFetched) {
		return err
	}
	return ErrorSince(imagesDir, image, began)
}

// ExplainingReader is an image or a layer as the server reads it. Its errors have passed through Explain.
type ExplainingReader struct {
	Reader           io.ReaderAt
	ImagesDir, Image string
}

// ReadAt implements io.ReaderAt.
func (r ExplainingReader) ReadAt(p []byte, offset int64) (int, error) {
	began := time.Now()
	n, err := r.Reader.ReadAt(p, offset)
	return n, Explain(r.ImagesDir, r.Image, began, err)
}
