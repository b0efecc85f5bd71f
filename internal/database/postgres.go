package database

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/lock"

	"ramet/internal/sys/errdefs"
)

// shared is what a store has only in PostgreSQL.
type shared struct {
	// node is this one's name. Only its records can be changed.
	node  string
	price float64
	// stamp orders this node's writes to a record, so that one that arrives late changes nothing.
	stamp atomic.Int64
	// lease has a connection that nothing else can hold up, and slow is for work on whole tables.
	lease, slow *database
	// life ends the writes that wait to be settled.
	life context.Context
	// changed is told of each write to what the nodes keep in memory.
	changed func(context.Context)
	leads   atomic.Bool
}

const (
	statementTimeout = 5 * time.Second
	// mostConnections is for each node, which also has three more.
	mostConnections = 8
)

// OpenPostgres connects to a fleet's database, and brings its schema up to date. A write of a sandbox's record whose outcome is unknown is repeated until ctx ends.
func OpenPostgres(ctx context.Context, url string) (*DB, error) {
	config, err := parsePostgresURL(url)
	if err != nil {
		return nil, err
	}
	// A node that is cut off must not keep others from its rows, and no default may acknowledge what a crash would lose.
	maps.Copy(config.RuntimeParams, map[string]string{"application_name": "ramet", "idle_in_transaction_session_timeout": "5s"})
	connect := func(connections int, timeout time.Duration) *database {
		db := stdlib.OpenDB(*config, stdlib.OptionAfterConnect(func(ctx context.Context, conn *pgx.Conn) error {
			_, err := conn.Exec(ctx, `SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'`)
			return err
		}))
		db.SetMaxOpenConns(connections)
		db.SetMaxIdleConns(connections)
		db.SetConnMaxIdleTime(time.Minute)
		return &database{DB: db, timeout: timeout}
	}
	all := connect(mostConnections, statementTimeout)
	fleet := &shared{lease: connect(1, statementTimeout), slow: connect(2, 10*time.Minute), changed: func(context.Context) {}}
	s := newDB(&core{quick: all, durable: all, readers: all, shared: fleet})
	s.shared.life, s.stop = context.WithCancel(ctx)
	locker, _ := lock.NewPostgresSessionLocker(lock.WithLockTimeout(1, 600)) // The options are valid.
	if err := migrateOnce(ctx, s.shared.slow.DB, locker); err != nil {
		return nil, errors.Join(fmt.Errorf("open the database: %w", err), s.Close())
	}
	s.background.Go(s.watchEvents)
	return s, nil
}

func parsePostgresURL(url string) (*pgx.ConnConfig, error) {
	config, err := pgx.ParseConfig(url)
	if err != nil {
		return nil, errors.New("the database's URL is not of the form postgres://USER:PASSWORD@HOST/NAME") // Its own error could hold the password.
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, 2*time.Second)
	return config, nil
}

// migrateOnce tries again, since nodes that start together race to make the table of versions.
func migrateOnce(ctx context.Context, db *sql.DB, locker lock.SessionLocker) (err error) {
	for range 3 {
		err = migrate(ctx, db, goose.DialectPostgres, "postgres", goose.WithSessionLocker(locker))
		if _, refused := errors.AsType[*pgconn.PgError](err); !refused {
			break
		}
	}
	return err
}

var placeholder = regexp.MustCompile(`\?[0-9]*`)

// translated numbers the placeholders as SQLite does.
func (d *database) translated(query string) string {
	if known, ok := d.statements.Load(query); ok {
		return known.(string)
	}
	highest := 0
	result := placeholder.ReplaceAllStringFunc(query, func(found string) string {
		number, err := strconv.Atoi(found[1:])
		if err != nil {
			number = highest + 1
		}
		highest = max(highest, number)
		return "$" + strconv.Itoa(number)
	})
	d.statements.Store(query, result)
	return result
}

// asText replaces what PostgreSQL's text cannot hold.
func asText(args []any) []any {
	clean := slices.Clone(args)
	for i, arg := range args {
		if text, is := arg.(string); is {
			clean[i] = strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD")
		}
	}
	return clean
}

// outage is a failure to get the database's answer. Callers are not told its address.
type outage struct {
	cause error
	// unsent says that the statement surely had no effect.
	unsent bool
}

func (outage) Error() string { return "the fleet's database does not answer; nothing is lost" }

func (o outage) Unwrap() []error {
	return []error{errdefs.New(errdefs.Unavailable, "%s", o.Error()), o.cause}
}

// LogValue has the cause, for the operator.
func (o outage) LogValue() slog.Value { return slog.StringValue(o.cause.Error()) }

// overQuota is the class of the error that the schema's trigger raises.
const overQuota = "RM429"

func explainPostgres(err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	} else if _, failed := errors.AsType[*pgconn.ConnectError](err); failed {
		return outage{err, true}
	}
	refusal, refused := errors.AsType[*pgconn.PgError](err)
	if !refused {
		return outage{err, false}
	} else if refusal.Code == overQuota {
		return errdefs.New(errdefs.LimitReached, "%s", refusal.Message)
	}
	switch class := refusal.Code[:2]; class {
	case "25", "40", "53": // It is read-only, has found a deadlock, or is short of something.
		return outage{err, refusal.Severity == "ERROR"}
	case "08", "57", "58":
		return outage{err, false}
	}
	return err
}

// settle repeats a write until its outcome is known, so that a node never has to guess what its records say.
// The write must do no harm if it has happened already.
func (s *core) settle(write func() error) error {
	err := write()
	if failure, is := errors.AsType[outage](err); !is || failure.unsent {
		return err
	}
	for errdefs.Is(err, errdefs.Unavailable) {
		select {
		case <-time.After(100 * time.Millisecond):
			err = write()
		case <-s.shared.life.Done():
			return err
		}
	}
	return err
}

// watchEvents passes on the news of other nodes, while anybody waits for some.
func (s *core) watchEvents() {
	var known int64
	for ticks := time.Tick(100 * time.Millisecond); ; {
		select {
		case <-ticks:
		case <-s.shared.life.Done():
			return
		}
		if s.news.Load() == nil {
			continue
		} else if last, err := (&EventStore{s}).LastEvent(s.shared.life); err == nil && last != known {
			known = last
			s.announce()
		}
	}
}

// tell is deferred by a write to what the nodes keep in memory.
func (s *core) tell(ctx context.Context) {
	if s.shared != nil {
		s.shared.changed(ctx)
	}
}

// node is empty in SQLite.
func (s *core) node() string {
	if s.shared == nil {
		return ""
	}
	return s.shared.node
}
