package server

import (
	"context"
	"net/http"
	"time"

	"ramet/internal/project/apikey"
	ramet "ramet/sdk/go"
)

// homeInterval is how long a key that has been revoked at home may still work here.
const homeInterval = 2 * time.Second

// keysOf reads the home region's with the admin key, which all regions share.
func keysOf(url, adminKey string) func(context.Context) ([]apikey.Key, error) {
	client := ramet.NewClient(ramet.Config{URL: url, APIKey: adminKey, RetryFor: -1, HTTPClient: &http.Client{Timeout: 3 * time.Second}})
	return func(ctx context.Context) (all []apikey.Key, _ error) {
		listed, err := client.Keys(ctx)
		for _, k := range listed {
			all = append(all, apikey.Key{ID: k.ID, Hash: k.Hash, Project: k.Project, Name: k.Name, Admin: k.Admin, Scope: apikey.Scope(k.Scope), CreatedAt: k.CreatedAt, ExpiresAt: k.ExpiresAt})
		}
		return all, err
	}
}
