package test

import (
	"os"
	"testing"

	ramet "ramet/sdk/go"
)

func TestBackupOfARunningServer(t *testing.T) {
	dir := t.TempDir()
	var add func(*box, string) string
	var key, artifact, token string
	t.Run("backup", func(t *testing.T) {
		s := startServerProcess(t, "--archive", t.TempDir())
		ctx := bounded(t)
		contains(t, s.script(dir, "! ramet backup both --with-keys --without-keys"), "contradicts")
		s.script(dir, "cp "+s.dataDir+"/secrets-key .; ramet backup - --with-keys | ramet restore - --data keyed; cmp keyed/secrets-key secrets-key && rm -r keyed")
		s.volume("v", 64)
		s.script(dir, `printf 'FROM template:base\nRUN echo built >/home/user/built\n' >Dockerfile; ramet template build own .`)
		b := s.box(ramet.CreateOptions{Name: "running", Template: "own", Mounts: []ramet.Mount{{Volume: "v", Path: "/v"}}, History: &ramet.History{}})
		add = b.remember()
		add(b, "a")
		b.run(`cd /v; mkdir d; echo data >d/a; ln d/a hard; ln -s /etc/hostname soft; mkfifo -m 620 pipe; truncate -s 9M sparse; sudo chown 7:8 sparse; chmod 640 hard; touch -d 2001-02-03 hard $'\xff@1'`)
		must(t, errorOf(b.sandbox.Snapshot(ctx, ramet.SnapshotOptions{Name: "snapshot"})))
		must(t, errorOf(s.ArchiveSnapshot(ctx, "snapshot")))
		s.box(ramet.CreateOptions{Name: "paused", Snapshot: "snapshot"}).pause()
		must(t, errorOf(s.ArchiveSnapshot(ctx, "snapshot")))
		key = s.httpJSON(201, "POST", "/keys", `{}`)["secret"].(string)
		artifact = s.script(dir, "ramet artifact link $(ramet artifact save running /v/hard)")[len(s.url):]
		refused(t, errorOf(s.clientWith(key).Backup(ctx, ramet.BackupOptions{})), ramet.PermissionDenied, "admin")

		// Others go on working meanwhile.
		churn := s.box(ramet.CreateOptions{Mounts: []ramet.Mount{{Volume: "v", Path: "/v"}}})
		churn.run("mkdir /v/{1..9}; echo moving >/v/1/file")
		churn.start(ramet.Command{Argv: []string{"python3", "-c", `import os, itertools
for n in itertools.count(): os.rename(f"/v/{9 - (n + 8) % 9}/file", f"/v/{9 - n % 9}/file")`}})
		churn.start(ramet.Command{Line: "mkdir /v/churn; cd /v/churn; while :; do mkdir x; seq 9999 >x/f; rm -r x; ln -s /etc x; rm x; done"})
		backup := s.shell(dir, "ramet backup whole")
		must(t, backup.Start())
		for range 3 {
			other := s.box(usual)
			other.pause()
			must(t, other.sandbox.Delete(ctx))
		}
		must(t, backup.Wait())
		equal(t, []any{add(b, "b"), b.describe().MachineID}, []any{"ab", b.sandbox.MachineID})

		token = s.script(s.dataDir, `python3 -c 'import sqlite3; print(*sqlite3.connect("ramet.db").execute("select token from sandboxes where name = ?", ["running"]).fetchone())'`)
	})
	if t.Failed() {
		return
	}
	s := newTestServer(t)
	equal(t, s.script(dir, "head -c 2M whole | ramet restore - --data "+s.dataDir+" 2>&1 | grep -c 'cannot be restored'; ls -A "+s.dataDir), "1")
	contains(t, s.script(dir, "ramet restore whole --data "+s.dataDir), "no keys")
	equal(t, s.script(s.dataDir, "ls | grep key; grep -c "+token+" ramet.db; cp "+dir+"/secrets-key ."), "0")
	contains(t, s.script(dir, "! ramet restore whole --data "+s.dataDir), "not empty")
	must(t, os.Remove(dir+"/whole"))
	s.startProcess() // The archive is gone.
	named := func(name string) *box { return &box{t: t, server: s, sandbox: s.clientWith(key).Sandbox(name)} }
	b := named("running")
	contains(t, b.describe().Notice, "backed up")
	equal(t, []string{add(b, "c"), add(named("paused"), "d"), add(s.box(ramet.CreateOptions{Snapshot: "snapshot"}), "e")}, []string{"ac", "ad", "ae"})
	equal(t, b.run(`cd /v; cat d/a; readlink soft; stat -c '%a %h %y' hard | cut -c1-16; stat -c '%s %u:%g' sparse; ls $'\xff@1' | wc -l`),
		"data\n/etc/hostname\n640 2 2001-02-03\n9437184 7:8\n1")
	equal(t, b.run("cat /v/?/file; stat -c %A /v/pipe"), "moving\nprw--w----")
	must(t, errorOf(s.clientWith(s.httpJSON(200, "GET", "/sandboxes/running", "")["access_token"].(string)).Sandbox(b.describe().ID).Run(bounded(t), "true")))
	must(t, errorOf(b.sandbox.Rewind(bounded(t), 0)))
	_, linked := get(t, s.url+artifact)
	equal(t, []string{b.run("ls"), s.box(ramet.CreateOptions{Template: "own"}).run("cat built"), linked}, []string{"built", "built", "data\n"})
}
