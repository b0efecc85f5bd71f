package datadir

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"
)

// Position is how far a database has come with one directory. It is zero if the database has never seen that.
type Position struct {
	Run    string
	Serial int64
}

// Durability says what a write survives.
type Durability int

// A Quick write survives the server's death, and a Synced one a power cut too.
const (
	Quick Durability = iota
	Synced
)

// Store is the part of a database that keeps its Position with each data directory.
type Store interface {
	Position(ctx context.Context, directory string) (Position, error)
	// BeginRun survives a power cut, and sets the serial to zero.
	BeginRun(ctx context.Context, directory, run string) error
	// Advance returns the raised serial, or zero if the database has another run.
	Advance(ctx context.Context, directory, run string, how Durability) (int64, error)
}

// Tracker keeps a directory's mark in step with its database, so that a start can tell an older copy of that.
type Tracker struct {
	dir   string
	log   *slog.Logger
	store Store
	// requests counts the calls of Advance, and covered is how many of them a finished write stands for.
	requests, covered atomic.Int64
	// soon wakes the background writer, and wantsSync tells it to sync.
	soon      chan struct{}
	wantsSync atomic.Bool
	stop      func()

	mu   sync.Mutex
	mark mark
}

// Open marks a directory as Ramet's, unless it is already. owner is the directory that a single machine's database belongs to, if it says.
func Open(dir, owner string, log *slog.Logger) (*Tracker, error) {
	m, err := readMark(dir)
	if err != nil {
		return nil, err
	}
	if m.ID != "" && owner != "" && owner != m.ID {
		return nil, fmt.Errorf("%s is the database of another data directory, and nothing was changed; put this directory's own back", filepath.Join(dir, DatabaseFile))
	}
	if m.ID == "" {
		m = mark{Version: markVersion, ID: owner}
		if owner == "" {
			m.ID = rand.Text()
		}
		if err := m.create(dir); err != nil {
			return nil, err
		}
	}
	return &Tracker{dir: dir, log: log, mark: m, soon: make(chan struct{}, 1), stop: func() {}}, nil
}

// Standing is what can be proved of a database.
type Standing int

const (
	// Unproven is any database beside a directory that has no run on record: a new or restored one, or one of a release that kept none.
	Unproven Standing = iota
	// Older lacks records that callers were promised.
	Older
	// Current has them all, so whatever it does not name is what a crash has left.
	Current
)

// Judge compares a database with the mark.
func (t *Tracker) Judge(ctx context.Context, store Store) (Standing, error) {
	found, err := store.Position(ctx, t.mark.ID)
	switch {
	case err != nil:
		return Unproven, err
	case t.mark.covers(found, bootID()):
		return Current, nil
	case t.mark.Run == "":
		return Unproven, nil
	}
	return Older, nil
}

// Begin makes a database the current one, and every other copy an older one. What it does not name must have been set aside.
func (t *Tracker) Begin(ctx context.Context, store Store) error {
	found, err := store.Position(ctx, t.mark.ID)
	if err != nil {
		return err
	}
	if found.Run != "" && found.Run == t.mark.NextRun { // The last start ended halfway through this.
		t.mark.Run = found.Run
		t.mark.Serial = 0
		t.mark.Synced = 0
	}
	run := rand.Text()
	t.mark.NextRun = run
	if err := t.mark.overwrite(t.dir, Synced); err != nil {
		return err
	}
	if err := store.BeginRun(ctx, t.mark.ID, run); err != nil {
		return err
	}
	t.mark = mark{Version: markVersion, ID: t.mark.ID, Run: run, Boot: bootID()}
	if err := t.mark.overwrite(t.dir, Synced); err != nil {
		return err
	}
	t.store = store
	stopping := make(chan struct{})
	var following sync.WaitGroup
	following.Go(func() { t.follow(stopping) })
	t.stop = func() {
		close(stopping)
		following.Wait()
		t.Advance()
	}
	return nil
}

// Close writes the mark a last time. It must be called before the database is closed.
func (t *Tracker) Close() { t.stop() }

// Advance comes between a record that survives a power cut and the answer that promises it. Callers at one time share a write.
func (t *Tracker) Advance() {
	own := t.requests.Add(1)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.covered.Load() >= own {
		return
	}
	waiting := t.requests.Load()
	t.advanceLocked(Synced)
	t.covered.Store(waiting)
}

// AdvanceSoon is Advance in the background. how is the durability of the record that it follows.
func (t *Tracker) AdvanceSoon(how Durability) {
	if how == Synced {
		t.wantsSync.Store(true)
	}
	select {
	case t.soon <- struct{}{}:
	default:
	}
}

// quickInterval lets one write stand for a burst of creates.
const quickInterval = 50 * time.Millisecond

func (t *Tracker) follow(stopping <-chan struct{}) {
	for {
		select {
		case <-t.soon:
		case <-stopping:
			return
		}
		how := Quick
		if t.wantsSync.Swap(false) {
			how = Synced
		}
		t.mu.Lock()
		t.advanceLocked(how)
		t.mu.Unlock()
		select {
		case <-time.After(quickInterval):
		case <-stopping:
			return
		}
	}
}

// abandonedRun is one that no database has.
const abandonedRun = "abandoned"

var errWentBack = errors.New("the database has gone back to an older copy; restart this server, which then sets aside what that does not name")

// advanceLocked only logs a failure, since the record that the caller has promised is written already.
func (t *Tracker) advanceLocked(how Durability) {
	if err := t.raiseSerialLocked(how); err != nil {
		t.log.Error("the data directory could not note how far its database has come", "error", err)
	}
}

func (t *Tracker) raiseSerialLocked(how Durability) error {
	if t.mark.Run == abandonedRun {
		return nil
	}
	serial, err := t.store.Advance(context.Background(), t.mark.ID, t.mark.Run, how)
	if err != nil {
		return err
	}
	if serial <= t.mark.Serial {
		t.mark.Run = abandonedRun
		return errors.Join(errWentBack, t.mark.overwrite(t.dir, Synced))
	}
	t.mark.Serial = serial
	if how == Synced {
		t.mark.Synced = serial
	}
	return t.mark.overwrite(t.dir, how)
}
