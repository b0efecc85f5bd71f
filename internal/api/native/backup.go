package native

import (
	"context"
	"io"
	"net/http"

	"ramet/internal/fault"

	"github.com/danielgtaylor/huma/v2"
)

func (s *server) registerBackup() {
	const zstd = "application/zstd"
	route(s, withDownload(s, operation("takeBackup", http.MethodPost, "/backup", http.StatusOK, "Read all that the server keeps, for ramet restore"), zstd),
		func(ctx context.Context, in *struct {
			WithoutKeys bool `query:"without_keys" doc:"Leave out the admin key, the keys for secrets and the archive, and the ACME certificates"`
		}) (*huma.StreamResponse, error) {
			if err := mayManage(ctx); err != nil {
				return nil, err
			} else if s.Fleet != nil {
				return nil, fault.New(fault.Conflict, "a fleet's data is in its database and its bucket; back those up")
			}
			write, err := s.Backups.Take(ctx, !in.WithoutKeys)
			return written(func(w io.Writer) error {
				err := write(w)
				if err != nil {
					s.Log.Error("a backup was not finished", "error", err)
				}
				return err
			}, zstd), err
		})
}
