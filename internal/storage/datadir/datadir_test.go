package datadir

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestCheck(t *testing.T) {
	for files, refusal := range map[string]string{
		"": "",
		"lost+found/x api-key cache/ramet/base volumes/ .new-1": "",
		"ramet.db anything":                     "",
		"node.json volumes/" + id("vo") + "/f":  "",
		"notes.txt":                             `has "notes.txt"`,
		"scratch/notes.txt":                     `has "scratch"`,
		"volumes/" + id("vo") + "/f":            "is missing",
		"snapshots/" + id("sn") + "/state lock": "is missing",
		"directory.json":                        "is damaged",
	} {
		dir := t.TempDir()
		for name := range strings.FieldsSeq(files) {
			write(t, dir+"/"+name)
		}
		if err := Check(dir); (err == nil) != (refusal == "") || (err != nil && !strings.Contains(err.Error(), refusal)) {
			t.Errorf("with %q: got %v, want %q", files, err, refusal)
		}
	}
}

func id(kind string) string { return kind + strings.Repeat("a", 22) }

// write takes a name that ends in a slash for a directory.
func write(t *testing.T, name string) {
	t.Helper()
	err := os.MkdirAll(filepath.Dir(name), 0o700)
	if err == nil && !strings.HasSuffix(name, "/") {
		err = os.WriteFile(name, []byte("x"), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestSnapshotComesBackWithWhatItNeeds(t *testing.T) {
	dir := t.TempDir()
	files := []string{"snapshots/" + id("sn") + "/state", "images/a.erofs", "runtimes/r/jail/sentry"}
	for _, name := range files {
		write(t, dir+"/"+name)
	}
	aside := AsideIn(dir)
	if err := aside.Take(nil, func(string, string) bool { return false }); err != nil || !aside.HasSnapshots() {
		t.Fatal("it was not set aside", err)
	}
	named := make(Named)
	named.Add(Snapshots, id("sn"))
	err := errors.Join(os.RemoveAll(dir+"/images"), os.RemoveAll(dir+"/runtimes"))
	count, backErr := aside.BringBack(named)
	if err := errors.Join(err, backErr, aside.Tidy(nil)); err != nil || count != 1 || namesIn(aside.Path()) != nil {
		t.Fatal(count, err, namesIn(aside.Path()))
	}
	for _, name := range files {
		if !hasContent(dir + "/" + name) {
			t.Error(name, "is missing")
		}
	}
}

// database is a Store. Its value is a copy of it.
type database struct {
	position Position
	// promise is the number of the last that it has recorded.
	promise int
	// dies says where the next BeginRun ends the server.
	dies string
}

var errDied = errors.New("the server has died")

func (d *database) Position(context.Context, string) (Position, error) { return d.position, nil }

func (d *database) BeginRun(_ context.Context, _, run string) error {
	if d.dies != "before" {
		d.position = Position{Run: run}
	}
	if d.dies != "never" {
		return errDied
	}
	return nil
}

func (d *database) Advance(_ context.Context, _, run string, _ Durability) (int64, error) {
	if d.position.Run != run {
		return 0, nil
	}
	d.position.Serial++
	return d.position.Serial, nil
}

// Whatever copies are taken and put back, and wherever starts die: the database in use stays current, and none is that lacks a promise.
func TestOnlyADatabaseWithEveryPromiseIsCurrent(t *testing.T) {
	root, ctx := t.TempDir(), context.Background()
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(root, "")
		if err != nil {
			t.Fatal(err)
		}
		var inUse database
		copies, promises, atRisk, mustBeCurrent := []database{{}}, 0, 0, false
		for range rapid.IntRange(1, 6).Draw(t, "starts") {
			if rapid.Bool().Draw(t, "put a copy back") {
				inUse, mustBeCurrent = rapid.SampledFrom(copies).Draw(t, "copy"), false
			}
			tracker, err := Open(dir, "", slog.New(slog.DiscardHandler))
			if err != nil {
				t.Fatal(err)
			}
			standing, _ := tracker.Judge(ctx, &inUse)
			if (standing == Current && atRisk != 0 && inUse.promise != atRisk) || (standing != Current && mustBeCurrent) {
				t.Fatalf("%+v is taken for %d, beside %+v and promise %d", inUse, standing, tracker.mark, atRisk)
			}
			if inUse.promise != atRisk { // It has been set aside.
				atRisk = 0
			}
			inUse.dies = rapid.SampledFrom([]string{"never", "never", "before", "after"}).Draw(t, "dies")
			if tracker.Begin(ctx, &inUse) != nil {
				copies = append(copies, inUse)
				continue
			}
			mustBeCurrent = true
			for range rapid.IntRange(0, 2).Draw(t, "promises") {
				copies = append(copies, inUse)
				promises++
				inUse.promise, atRisk = promises, promises
				tracker.Advance()
			}
			copies = append(copies, inUse)
			tracker.Close()
		}
	})
}

func TestPowerCutTakesBackOnlyWhatWasNotSynced(t *testing.T) {
	m := mark{Run: "run", Serial: 9, Synced: 5, Boot: "boot"}
	for _, c := range []struct {
		serial int64
		boot   string
		want   bool
	}{{9, "boot", true}, {8, "boot", false}, {5, "next", true}, {4, "next", false}} {
		if m.covers(Position{"run", c.serial}, c.boot) != c.want {
			t.Errorf("%+v is judged wrongly", c)
		}
	}
}

func TestDatabaseThatGoesBackUnderAServerStaysOlder(t *testing.T) {
	dir, ctx, log := t.TempDir(), context.Background(), slog.New(slog.DiscardHandler)
	inUse := database{dies: "never"}
	tracker, err := Open(dir, "", log)
	if err != nil || tracker.Begin(ctx, &inUse) != nil {
		t.Fatal("it does not start", err)
	}
	older := inUse
	tracker.Advance()
	inUse = older
	tracker.Advance()
	tracker.Close()
	if tracker, err = Open(dir, "", log); err != nil {
		t.Fatal(err)
	}
	if standing, _ := tracker.Judge(ctx, &inUse); standing != Older {
		t.Fatal("it is taken for", standing)
	}
}
