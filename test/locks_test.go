package test

import (
	"os"
	"testing"

	ramet "ramet/sdk/go"
)

// startLocker starts testdata/locker.py, to which tell talks.
func (b *box) startLocker() *box {
	b.t.Helper()
	program, err := os.ReadFile("testdata/locker.py")
	must(b.t, err)
	b.run("mkfifo in out; cat >locker.py <<'END'\n" + string(program) + "END")
	b.start(ramet.Command{Line: "exec python3 locker.py"})
	return b
}

// tell has the locker run Python, and returns "ok", the variable answer, or an error.
func (b *box) tell(python string) string {
	b.t.Helper()
	return b.run("cat >in <<'END'\n" + python + "\nEND\ncat out")
}

func TestSandboxesShareADatabase(t *testing.T) {
	s := startServer(t)
	s.volume("data", 64)
	options := mounting(ramet.Mount{Volume: "data", Path: "/v"})
	a, b := s.box(options).startLocker(), s.box(options).startLocker()

	const connect = `db = sqlite3.connect("/v/db", timeout=0, isolation_level=None)`
	equal(t, []string{a.tell(connect), b.tell(connect)}, []string{"ok", "ok"})
	equal(t, a.tell(`db.executescript("create table t(n); insert into t values(0); begin immediate")`), "ok")
	equal(t, b.tell(`db.execute("begin immediate")`), "database is locked")
	equal(t, a.tell(`db.execute("commit")`), "ok")

	const count = `python3 -c 'import sqlite3
db = sqlite3.connect("/v/db", timeout=60, isolation_level=None)
db.execute("pragma synchronous=off")
for _ in range(200): db.execute("update t set n = n + 1")'`
	background := a.start(ramet.Command{Line: count})
	b.run(count)
	a.finish(background)
	const check = `answer = db.execute("select n, (select * from pragma_integrity_check) from t").fetchall()`
	equal(t, b.tell(check), "[(400, 'ok')]")

	// A write-ahead log needs shared memory, so the second sandbox is refused until the first has closed the database.
	equal(t, a.tell(`db.executescript("pragma journal_mode=wal; update t set n = 1")`), "ok")
	contains(t, b.tell(check), "lock")
	a.pause()
	equal(t, a.tell(`db.execute("update t set n = 2"); db.close()`), "ok")
	equal(t, b.tell(check), "[(2, 'ok')]")
}

// A fork mostly finds the writer in the middle of a transaction. Its copy may fail, but must do no harm.
func TestCopiesOfAWriterLeaveADatabaseWhole(t *testing.T) {
	s := startServer(t)
	s.volume("data", 256)
	for _, journal := range []string{"delete", "truncate", "wal"} {
		b := s.box(mounting(ramet.Mount{Volume: "data", Path: "/v"}))
		connect := `import os, sqlite3, time
db = sqlite3.connect("/v/` + journal + `", timeout=60, isolation_level=None)
db.execute("pragma journal_mode=` + journal + `")
db.execute("pragma synchronous=off")
`
		b.run(`rm -f /v/stop; python3 -c '` + connect + `db.executescript("create table t(a); create index i on t(a); create table n(n); insert into n values(0)")'`)
		writer := b.start(ramet.Command{Line: `python3 -uc '` + connect + `print("writing")
while not os.path.exists("/v/stop"):
    db.executescript("begin immediate; insert into t values(randomblob(300)); update n set n = n + 1; commit")'`})
		b.awaitOutput(writer, "writing")
		for range 3 {
			b.pause()
			b.resume()
		}
		var children []*box
		for range 4 {
			children = append(children, b.fork(1)...)
		}
		b.run("touch /v/stop")
		equal(t, b.finish(writer).Stderr, "")
		for _, child := range children {
			child.finish(writer)
			child.remove()
		}
		const check = `print(db.execute("select n = (select count(*) from t), (select * from pragma_integrity_check) from n").fetchall())`
		equal(t, b.run(`python3 -c '`+connect+check+`'`), "[(1, 'ok')]")
		b.remove()
	}
}

func TestLocksHoldBetweenSandboxes(t *testing.T) {
	s := startServerProcess(t)
	s.volume("data", 8)
	options := mounting(ramet.Mount{Volume: "data", Path: "/v"})
	a, b := s.box(options).startLocker(), s.box(options).startLocker()
	a.run("head -c 4096 /dev/zero >/v/f")
	const (
		open   = `f = open("/v/f", "r+b", buffering=0)`
		lock   = `fcntl.flock(f, fcntl.LOCK_EX | fcntl.LOCK_NB)`
		share  = `fcntl.flock(f, fcntl.LOCK_SH | fcntl.LOCK_NB)`
		unlock = `fcntl.flock(f, fcntl.LOCK_UN)`
		write  = `os.pwrite(f.fileno(), b"x", 100)`
	)

	for _, kind := range []string{
		lock,
		`fcntl.lockf(f, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, 7)`,
		`fcntl.fcntl(f, fcntl.F_OFD_SETLK, struct.pack("hhqqi", fcntl.F_WRLCK, 0, 0, 0, 0))`,
	} {
		equal(t, []string{a.tell(open), b.tell(open), a.tell(kind), b.tell(kind)}, []string{"ok", "ok", "ok", "EAGAIN"})
		equal(t, []string{a.tell("f.close()"), b.tell(kind), b.tell("f.close()")}, []string{"ok", "ok", "ok"})
	}
	equal(t, []string{a.tell(open), b.tell(open), a.tell(share), b.tell(share)}, []string{"ok", "ok", "ok", "ok"})
	equal(t, []string{b.tell(lock), b.tell(unlock), a.tell(lock)}, []string{"EAGAIN", "ok", "ok"})
	a.fails("flock -n /v/f true")
	a.run("flock /v true")

	// The next holder sees what the last one has written to a mapping.
	const mapIt = `m = mmap.mmap(f.fileno(), 0); answer = m[0]`
	equal(t, []string{b.tell(mapIt), a.tell(mapIt), a.tell("m[0] = 7"), a.tell(unlock)}, []string{"0", "0", "ok", "ok"})
	equal(t, []string{b.tell(lock), b.tell("answer = m[0]"), b.tell(unlock)}, []string{"ok", "7", "ok"})
	equal(t, []string{a.tell("m.close()"), b.tell("m.close()"), a.tell(lock)}, []string{"ok", "ok", "ok"})

	// A lock outlasts the server, and a pause in which nobody takes it.
	s.kill()
	s.startProcess()
	equal(t, []string{b.tell(lock), a.tell(write)}, []string{"EAGAIN", "ok"})
	a.pause()
	equal(t, []string{a.tell(write), b.tell(lock)}, []string{"ok", "EAGAIN"})

	// A copy loses it, and its holder there can change nothing until it has closed the file. Other programs can.
	const writeBeside = `open("/v/beside", "w").close()`
	child := a.fork(1)[0]
	equal(t, []string{child.tell(write), child.tell(lock), child.tell(writeBeside)}, []string{"ESTALE", "ESTALE", "ESTALE"})
	child.run("touch /v/other; cat /v/f >/dev/null")
	equal(t, []string{child.tell("f.close()"), child.tell(writeBeside), child.tell(open), child.tell(lock)}, []string{"ok", "ok", "ok", "EAGAIN"})
	equal(t, a.tell(write), "ok")

	// A pause hands it to whoever waits. The paused sandbox does not get it back, even once it is free again.
	waiter := b.start(ramet.Command{Line: "echo waiting; flock /v/f true"})
	b.awaitOutput(waiter, "waiting")
	b.pause()
	b.resume()
	a.pause()
	b.finish(waiter)
	equal(t, a.tell(write), "ESTALE")

	equal(t, child.tell(lock), "ok")
	must(t, child.sandbox.Delete(bounded(t)))
	b.run("flock /v/f true")
}
