package artifact

import (
	"cmp"
	"context"
	"io"
	"path"
	"strings"

	"ramet/internal/guest"
	"ramet/internal/sys/errdefs"
)

// Source is the sandbox from which an artifact is saved.
type Source interface {
	// Read returns a file's content. It fails with errdefs.Invalid for a directory.
	Read(ctx context.Context, request guest.FileRequest) (io.ReadCloser, error)
	// Pack returns a directory as tar.
	Pack(ctx context.Context, request guest.FileRequest) (io.ReadCloser, error)
}

// SaveFrom saves the file at the record's path, or a tar of the directory there, as a user of the sandbox reads it.
// A record without a name is named after the path.
func (s *Service) SaveFrom(ctx context.Context, source Source, user string, record Record) (Record, error) {
	data, defaultName, err := openSource(ctx, source, guest.FileRequest{Path: record.Path, User: user})
	if err != nil {
		return Record{}, err
	}
	defer data.Close()
	record.Name = cmp.Or(record.Name, defaultName)
	return s.Save(ctx, record, data)
}

func openSource(ctx context.Context, source Source, request guest.FileRequest) (data io.ReadCloser, name string, err error) {
	name = path.Base(request.Path)
	data, err = source.Read(ctx, request)
	if !errdefs.Is(err, errdefs.Invalid) {
		return data, name, err
	}
	packed, packErr := source.Pack(ctx, request)
	if packErr != nil {
		return nil, "", err // It is no directory either, so the first error says what is wrong.
	}
	return packed, cmp.Or(strings.Trim(name, "/.~"), "files") + ".tar", nil
}
