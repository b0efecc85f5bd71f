package database

import (
	"context"
	"crypto/rand"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/pressly/goose/v3"

	"ramet/internal/fleet"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
	"ramet/test/services"
)

func openAt(t *testing.T, file string) *DB {
	t.Helper()
	s, err := Open(t.Context(), file)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[Value any](t *testing.T, got Value, err error, want Value) {
	t.Helper()
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %+v, %v\nwant %+v", got, err, want)
	}
}

// newDatabase returns the URL of an empty database.
func newDatabase(t *testing.T, server *services.Service) string {
	conn, err := pgx.Connect(t.Context(), server.URL)
	check(t, err)
	defer conn.Close(t.Context()) //nolint:errcheck // It is done.
	name := "t" + strings.ToLower(rand.Text())
	_, err = conn.Exec(t.Context(), "CREATE DATABASE "+name)
	check(t, err)
	return strings.Replace(server.URL, "/postgres?", "/"+name+"?", 1)
}

func openNode(t *testing.T, url, name string, lease time.Duration) *DB {
	t.Helper()
	s, err := OpenPostgres(t.Context(), url)
	check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	_, err = s.Fleet.JoinFleet(t.Context(), fleet.Joining{Name: name, DiskID: name, Lease: lease, Changed: func(context.Context) {}})
	check(t, err)
	return s
}

// TestSuite runs the same tests on both databases. A second call of open opens the same database again.
func TestSuite(t *testing.T) {
	postgres := services.Postgres(t, "", services.Here)
	postgres.Await()
	for name, test := range map[string]func(t *testing.T, open func() *DB){
		"records":    recordsReadBackAndAreForgotten,
		"schema":     newerSchemaIsRefused,
		"builds":     trimmingSparesBuildsInProgress,
		"forgetting": forgettingKeepsWhatIsRecentOrUndelivered,
		"lists":      listsMatchAModel,
		"conflicts":  conflictsAreNamed,
		"snapshots":  snapshotsInUse,
		"events":     eventsFollowChanges,
		"settings":   settingsReadBack,
		"usage":      usageAddsUp,
		"steps":      stepsSayWhyTheyAreNotStored,
		"drops":      dropsAreRecordedInRuns,
		"fields":     everyFieldOfASandboxIsStored,
	} {
		t.Run(name+"/sqlite", func(t *testing.T) {
			file := filepath.Join(t.TempDir(), "odd ?#% name.db")
			test(t, func() *DB { return openAt(t, file) })
		})
		t.Run(name+"/postgres", func(t *testing.T) {
			url := newDatabase(t, postgres)
			test(t, func() *DB { return openNode(t, url, "node", time.Hour) })
		})
	}
}

func recordsReadBackAndAreForgotten(t *testing.T, open func() *DB) {
	s, ctx, at := open(), t.Context(), time.UnixMicro(1_700_000_000_123_456).UTC()
	running := sandbox.Record{
		ID: "a", Project: "p'; --", Template: "base", Resources: sandbox.Resources{Isolation: "gvisor", CPUs: 1, MemoryMiB: 2, DiskMiB: 3, MaxProcesses: 4},
		Env: map[string]string{"A": "\"é\n"}, State: sandbox.Running, CreatedAt: at, Deadline: at.Add(time.Hour), IdempotencyKey: "k", Fingerprint: "f",
	}
	old := sandbox.Record{ID: "b", Project: "q", State: sandbox.Ended, EndedAt: at}
	recent := sandbox.Record{ID: "c", Project: "q", State: sandbox.Ended, EndedAt: at.Add(time.Hour), EndReason: sandbox.Lost, EndDetail: "why"}
	for _, record := range []*sandbox.Record{&running, &old, &recent} {
		record.Node = s.dialect.nodeName()
		if err := s.Sandboxes.InsertSandboxes(ctx, *record); err != nil {
			t.Fatal(err)
		}
	}
	if err := s.Sandboxes.ForgetSandboxes(ctx, at.Add(time.Minute)); err != nil {
		t.Fatal(err)
	}
	s = open()
	if all, err := s.Sandboxes.Sandboxes(ctx, sandbox.Query{}); err != nil || !reflect.DeepEqual(all, []sandbox.Record{recent, running}) {
		t.Fatalf("%+v, %v", all, err)
	}
	if _, err := s.Sandboxes.SandboxByKey(ctx, "q", "k"); !errdefs.Is(err, errdefs.NotFound) {
		t.Fatal("another project's key was found:", err)
	}
}

func newerSchemaIsRefused(t *testing.T, open func() *DB) {
	s, ctx := open(), t.Context()
	check(t, s.durable.exec(ctx, `INSERT INTO goose_db_version (version_id, is_applied) VALUES (9999, true)`, nil))
	dialect, folder := goose.DialectSQLite3, "sqlite"
	if s.Fleet != nil {
		dialect, folder = goose.DialectPostgres, "postgres"
		// A fleet's newer schema is accepted until it says that it needs a newer build.
		check(t, migrate(ctx, s.durable.db, dialect, folder))
		check(t, s.durable.exec(ctx, `UPDATE oldest_compatible_schema SET version = 9999`, nil))
	}
	err := migrate(ctx, s.durable.db, dialect, folder)
	if err == nil || !strings.Contains(err.Error(), "version 9999") {
		t.Fatal(err)
	}
}
