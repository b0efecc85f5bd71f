package server

import (
	"context"
	"net/http"
	"time"

	"ramet/internal/project/apikey"
	ramet "ramet/sdk/go"
)

// homeInterval is how long a key that has been revoked in the home region may still work here.
const homeInterval = 2 * time.Second

// homeRegionKeys returns a function that lists the home region's keys. It uses the admin key, which all regions share.
func homeRegionKeys(url, adminKey string) func(context.Context) ([]apikey.Key, error) {
	client := ramet.NewClient(ramet.Config{URL: url, APIKey: adminKey, RetryFor: -1, HTTPClient: &http.Client{Timeout: 3 * time.Second}})
	return func(ctx context.Context) ([]apikey.Key, error) {
		listed, err := client.Keys(ctx)
		if err != nil {
			return nil, err
		}
		var keys []apikey.Key
		for _, key := range listed {
			keys = append(keys, apikey.Key{
				ID:        key.ID,
				Hash:      key.Hash,
				Project:   key.Project,
				Name:      key.Name,
				Admin:     key.Admin,
				Scope:     apikey.Scope(key.Scope),
				CreatedAt: key.CreatedAt,
				ExpiresAt: key.ExpiresAt,
			})
		}
		return keys, nil
	}
}
