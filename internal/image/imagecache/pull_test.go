package imagecache

import (
	"context"
	"net/http"
	"testing"
	"time"

	"ramet/internal/image/imageconfig"
	"ramet/internal/image/registry"
)

// oneRecord is a Store that keeps the last record.
type oneRecord struct {
	Store
	record Record
}

func (s *oneRecord) PutImage(_ context.Context, record Record) error {
	s.record = record
	return nil
}

func (s *oneRecord) Images(context.Context, string, string, int) ([]Record, error) {
	return []Record{s.record}, nil
}

// through gives a cache its registries.
func through(registries http.RoundTripper) func(string, ...string) *http.Transport {
	return func(string, ...string) *http.Transport {
		transport := new(http.Transport)
		transport.RegisterProtocol("https", registries)
		return transport
	}
}

func TestARecordOfTheFirstReleaseWorksAndIsCompleted(t *testing.T) {
	cache, _ := openCache(t)
	defer cache.Close() //nolint:errcheck // It has nothing to write.
	store := new(oneRecord)
	registries := &limitedRegistries{opensAt: make(map[string]time.Time), refused: make(map[string]int)}
	cache.config.Store = store
	cache.config.Transport = through(registries)
	pull := func() Record {
		record, err := cache.Pull(t.Context(), "a", PullRequest{Reference: "registry.test/app:1", WantsConfig: true})
		if err != nil {
			t.Fatal(err)
		}
		return record
	}
	pull()
	store.record.Config = imageconfig.Config{}
	store.record.ResolvedDigest = ""
	store.record.Defaults.ContainerEnv = false

	registries.opensAt["registry.test"] = time.Now().Add(time.Hour)
	if record := pull(); !record.Config.IsZero() || !record.Defaults.ContainerEnv {
		t.Errorf("without its registry, the record is %+v", record)
	}
	clear(registries.opensAt)
	cache.registries = registry.Limiter{}
	if record := pull(); record.Config.IsZero() || store.record.Config.IsZero() {
		t.Errorf("with its registry, the record is %+v", record)
	}
}
