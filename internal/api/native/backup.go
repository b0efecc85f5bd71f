package native

import (
	"context"
	"io"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"ramet/internal/fleet/routing"
	"ramet/internal/project/apikey"
	"ramet/internal/storage/backup"
	"ramet/internal/sys/errdefs"
)

type backupRoutes struct{ *server }

func (s backupRoutes) register() {
	register(s, s.takeBackup, route{
		ID: "takeBackup", Pattern: "POST /backup", Status: http.StatusOK,
		Scope: apikey.All, AdminOnly: true, Routing: routing.Anywhere,
		Response: bytesResponse(zstdArchive),
		Summary:  "Read all that the server keeps, for ramet restore",
	})
}

type takeBackupInput struct {
	WithKeys    bool `query:"with_keys" doc:"Add the admin key, the key for secrets, the ACME certificates and the sandboxes' tokens, all in the clear"`
	WithoutKeys bool `query:"without_keys" doc:"Leave those out, which is the default"`
}

func (s backupRoutes) takeBackup(ctx context.Context, in *takeBackupInput) (*huma.StreamResponse, error) {
	if err := s.Fleet.CheckBackup(); err != nil {
		return nil, err
	}
	if in.WithKeys && in.WithoutKeys {
		return nil, errdefs.Field("with_keys", "contradicts without_keys; give one of them")
	}
	write, err := s.Backups.Take(ctx, backup.Options{WithKeys: in.WithKeys})
	if err != nil {
		return nil, err
	}
	return streamedBytes(func(w io.Writer) error {
		err := write(w)
		if err != nil {
			s.Log.Error("a backup was not finished", "error", err)
		}
		return err
	}, zstdArchive), nil
}
