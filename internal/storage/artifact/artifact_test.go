package artifact_test

import (
	"bytes"
	"io"
	"testing"

	"ramet/internal/database"
	"ramet/internal/project/fairshare"
	"ramet/internal/project/quota"
	"ramet/internal/storage/artifact"
	"ramet/internal/sys/errdefs"
)

func TestOverlappingSavesKeepToTheQuota(t *testing.T) {
	check := func(err error) {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
	}
	records, err := database.Open(t.Context(), t.TempDir()+"/db")
	check(err)
	defer func() { check(records.Close()) }()
	quotas, err := quota.Open(t.Context(), records.Quotas)
	check(err)
	check(quotas.Set(t.Context(), "p", quota.Quota{ArtifactMiB: 3}))
	dir := t.TempDir()
	s, err := artifact.Open(t.Context(), artifact.Config{
		Dir: dir, Store: records.Artifacts, Content: artifact.LocalContent{Dir: dir, Records: records.Artifacts},
		Quotas: quotas, Disk: fairshare.NewDisk(func() int64 { return 1 << 30 }),
	})
	check(err)
	save := func(data io.Reader) error {
		_, err := s.Save(t.Context(), artifact.Record{Project: "p", Name: "n"}, data)
		return err
	}
	slow, feed := io.Pipe()
	ended := make(chan error)
	go func() { ended <- save(io.MultiReader(slow, bytes.NewReader(make([]byte, 2<<20)))) }()
	_, err = feed.Write([]byte("begun"))
	check(err)
	check(save(bytes.NewReader(make([]byte, 2<<20))))
	check(feed.Close())
	if err := <-ended; !errdefs.Is(err, errdefs.LimitReached) {
		t.Errorf("the second save ended with %v", err)
	}
}
