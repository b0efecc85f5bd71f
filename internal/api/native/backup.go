package native

import (
	"context"
	"io"
	"net/http"

	"ramet/internal/storage/backup"
	"ramet/internal/sys/errdefs"

	"github.com/danielgtaylor/huma/v2"
)

func (s *server) registerBackup() {
	const zstd = "application/zstd"
	route(s, withDownload(s, operation("takeBackup", http.MethodPost, "/backup", http.StatusOK, "Read all that the server keeps, for ramet restore"), zstd),
		func(ctx context.Context, in *struct {
			WithKeys    bool `query:"with_keys" doc:"Add the admin key, the key for secrets, the ACME certificates and the sandboxes' tokens, all in the clear"`
			WithoutKeys bool `query:"without_keys" doc:"Leave those out, which is the default"`
		}) (*huma.StreamResponse, error) {
			if err := mayManage(ctx); err != nil {
				return nil, err
			}
			if err := s.Fleet.CheckBackup(); err != nil {
				return nil, err
			}
			if in.WithKeys && in.WithoutKeys {
				return nil, errdefs.Field("with_keys", "contradicts without_keys; give one of them")
			}
			write, err := s.Backups.Take(ctx, backup.Options{WithKeys: in.WithKeys})
			return written(func(w io.Writer) error {
				err := write(w)
				if err != nil {
					s.Log.Error("a backup was not finished", "error", err)
				}
				return err
			}, zstd), err
		})
}
