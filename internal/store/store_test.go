package store

import (
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"ramet/internal/fault"
	"ramet/internal/sandbox"
)

func openAt(t *testing.T, file string) *Store {
	t.Helper()
	s, err := Open(t.Context(), file)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func TestRecordsReadBackAndAreForgotten(t *testing.T) {
	file := filepath.Join(t.TempDir(), "odd ?#% name.db")
	s, ctx, at := openAt(t, file), t.Context(), time.UnixMicro(1_700_000_000_123_456).UTC()
	running := sandbox.Record{
		ID: "a", Project: "p'; --", Template: "base", Shape: sandbox.Shape{Isolation: "gvisor", CPUs: 1, MemoryMiB: 2, DiskMiB: 3, MaxProcesses: 4},
		Env: map[string]string{"A": "\"é\n"}, State: sandbox.Running, CreatedAt: at, Deadline: at.Add(time.Hour), IdempotencyKey: "k", Fingerprint: "f",
	}
	old := sandbox.Record{ID: "b", Project: "q", State: sandbox.Ended, EndedAt: at}
	recent := sandbox.Record{ID: "c", Project: "q", State: sandbox.Ended, EndedAt: at.Add(time.Hour), EndReason: sandbox.Lost, EndDetail: "why"}
	for _, record := range []*sandbox.Record{&running, &old, &recent} {
		if err := s.InsertSandboxes(ctx, *record); err != nil {
			t.Fatal(err)
		}
	}
	if err := s.ForgetSandboxes(ctx, at.Add(time.Minute)); err != nil {
		t.Fatal(err)
	}
	s = openAt(t, file)
	if all, err := s.Sandboxes(ctx, sandbox.Query{}); err != nil || !reflect.DeepEqual(all, []sandbox.Record{recent, running}) {
		t.Fatalf("%+v, %v", all, err)
	}
	if _, err := s.SandboxByKey(ctx, "q", "k"); !fault.Is(err, fault.NotFound) {
		t.Fatal("another project's key was found:", err)
	}
}

func TestNewerSchemaIsRefused(t *testing.T) {
	file := filepath.Join(t.TempDir(), "db")
	if _, err := openAt(t, file).durable.exec(t.Context(), `INSERT INTO goose_db_version (version_id, is_applied) VALUES (9999, true)`); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(t.Context(), file); err == nil || !strings.Contains(err.Error(), "version 9999") {
		t.Fatal(err)
	}
}
