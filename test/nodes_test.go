//go:build fleet

package test

import (
	"os"
	"strings"
	"testing"
	"time"

	ramet "ramet/sdk/go"
	"ramet/test/services"
)

func TestFleetTakesOverAMachine(t *testing.T) {
	fleet, dir, archive := newCluster(t), t.TempDir(), []string{"--archive", t.TempDir(), "--image-store", t.TempDir()}
	a, ctx := fleet.addNode("a"), bounded(t)
	a.startProcess(append(archive, "--listen", a.address+":7070")...)
	a.volume("v", 8)
	a.script(dir, `printf 'FROM template:base\nRUN echo built >/home/user/built\n' >Dockerfile; ramet template build own .`)
	a.stopNow()
	a.loseImages() // From here on, only the image store has all of the template's image.
	a.startProcess(append(archive, "--listen", a.address+":7070")...)
	running := a.box(ramet.CreateOptions{
		Name: "running", Template: "own", Labels: map[string]string{"team": "x"}, Mounts: []ramet.Mount{{Volume: "v", Path: "/v"}}, History: &ramet.History{},
	})
	add := running.remember()
	add(running, "a")
	running.run("echo data >/v/file")
	running.snapshot("kept")
	paused, archived := a.box(ramet.CreateOptions{Snapshot: "kept"}), a.box(ramet.CreateOptions{Snapshot: "kept"})
	paused.pause()
	archived.archive()
	must(t, errorOf(a.ArchiveSnapshot(ctx, "kept")))
	must(t, errorOf(a.SetSecret(ctx, "TOKEN", secretValue, ramet.Binding{Hosts: []string{"api.ok.test"}})))
	must(t, a.SetQuota(ctx, "team", ramet.Quota{Use: ramet.Use{Sandboxes: 7}}))
	key := a.httpJSON(201, "POST", "/keys", `{}`)["secret"].(string)
	artifact, machine := a.script(dir, "ramet artifact link $(ramet artifact save running /v/file)")[len(a.url):], running.describe().MachineID

	run := func(command string, more ...string) string {
		return a.script(dir, "timeout 100 ramet "+command+" --data "+a.dataDir+" '"+strings.Join(append(a.flags, more...), "' '")+"' 2>&1 && echo done || true")
	}
	contains(t, run("node import"), "another server")
	a.kill()
	contains(t, run("serve", "--listen", "127.0.0.1:0"), "ramet node import")
	contains(t, run("node import", archive[:2]...), "--image-store")
	contains(t, run("node import", archive[2:]...), "--archive")
	contains(t, run("node import", archive...), "\ndone")
	contains(t, a.script(dir, "! timeout 100 ramet serve --listen 127.0.0.1:0 --data "+a.dataDir), "needs --database")
	must(t, os.RemoveAll(archive[1]))
	must(t, os.RemoveAll(archive[3]))
	a.start()
	equal(t, []string{add(running, "b"), running.describe().MachineID, running.describe().Node}, []string{"ab", machine, "a"})

	// All of it then works without that machine.
	b := fleet.addNode("b")
	b.start()
	fleet.awaitStates("ready", "ready")
	b.script(dir, "ramet node drain a")
	a.kill()
	running = &box{t: t, server: b.testServer, sandbox: b.clientWith(key).Sandbox("running")}
	equal(t, []string{add(running, "c"), add(paused.through(b), "d"), add(archived.through(b), "e"), add(b.box(ramet.CreateOptions{Snapshot: "kept"}), "f")}, []string{"abc", "ad", "ae", "af"})
	must(t, errorOf(running.sandbox.Rewind(ctx, 0)))
	_, linked := get(t, b.url+artifact)
	equal(t, []string{running.run("cat /v/file"), b.box(ramet.CreateOptions{Template: "own"}).run("cat built"), linked}, []string{"data", "built", "data\n"})
	contains(t, b.script(dir, "ramet ls --label team=x"), "running")
	contains(t, b.script(dir, "ramet secret ls; ramet quota team --json"), "TOKEN")
	quota, _, err := b.Quota(ctx, "team")
	equal(t, []any{quota.Sandboxes, err}, []any{7, nil})
}

func TestFleetOfTwoBuilds(t *testing.T) {
	fleet, newer := newCluster(t), buildWithAnotherState(t)
	a, b, ctx := fleet.addNode("a"), fleet.addNode("b"), bounded(t)
	a.start()
	older := a.box(usual)
	add := older.remember()
	add(older, "a")

	// Without the bucket a pause is refused, and the sandbox runs on.
	fleet.awaitBase(t)
	fleet.bucket.Kill()
	refused(t, errorOf(older.sandbox.Pause(ctx, ramet.PauseOptions{})), ramet.Unavailable, "bucket")
	equal(t, add(older, "b"), "ab")
	fleet.bucket.Start()
	fleet.bucket.Await()
	older.pause()
	a.stopNow()

	// A node that has never had its runtime fetches that.
	b.startBinary(newer, b.flags...)
	equal(t, add(older.through(b), "c"), "abc")
	equal(t, len(glob(b.dataDir+"/runtimes/[^v]*")), 2)
}

func TestFleetMovesWhatANodeHasNoMemoryFor(t *testing.T) {
	fleet := newCluster(t)
	small, large := fleet.addNode("a", "--memory-mib", "512"), fleet.addNode("b")
	small.start()
	hungry := small.box(usual)
	add := hungry.remember()
	add(hungry, "a")
	large.start()
	fleet.awaitStates("ready", "ready")
	fleet.awaitBase(t)
	hungry = hungry.through(large)
	result := hungry.exec(ramet.Command{Timeout: 2 * time.Minute, Line: `python3 -c '
import time
held = [time.sleep(0.01) or b"x" * 2**20 for _ in range(600)]; print(len(held))'`})
	equal(t, []any{result.Outcome, result.Stdout, hungry.describe().Node, add(hungry, "b")}, []any{ramet.Exited, "600\n", "b", "ab"})
}

func TestFleetRefusesBadSettings(t *testing.T) {
	fleet := newCluster(t)
	a := fleet.addNode("a")
	a.start()
	for line, cause := range map[string]string{
		"serve --bucket ''":                                "both --database and --bucket",
		"serve --database 'postgres://a:hidden@[b'":        "not of the form",
		"serve --database postgres://ramet@10.77.0.2:1/db": "open the database",
		"serve --bucket /tmp/bucket":                       "--bucket",
		"serve --node-listen ''":                           "--node-listen",
		"serve --node-listen :0":                           "--node-address",
		"serve --node-name 'a b'":                          "--node-name",
		"serve --node-name a":                              "another data directory",
		"serve --lease 1s":                                 "--lease",
		"serve --archive /tmp/archive":                     "--archive",
		"serve --gpus 9":                                   "--gpus",
		"RAMET_SECRETS_KEY= serve":                         "RAMET_SECRETS_KEY",
		"RAMET_SECRETS_KEY=$RAMET_API_KEY serve":           "not the one",
		"node import":                                      "no single machine's data",
	} {
		env, rest, _ := strings.Cut(strings.Replace(line, "node import", "serve", 1), "serve")
		command := line[len(env) : len(line)-len(rest)]
		flags := strings.Join(fleet.flags("other", "127.0.0.1:0", lease), "' '")
		said := a.script("/", "! "+env+"timeout 100 ramet "+command+" --listen 127.0.0.1:0 --data "+t.TempDir()+" '"+flags+"'"+rest)
		if !strings.Contains(said, cause) || strings.Contains(said, "hidden") {
			t.Errorf("%s: %s", line, said)
		}
	}
	fleet.awaitBase(t)
	astray := fleet.addNode("b", "--bucket", "s3://"+services.Bucket+"/another")
	astray.start()
	refused(t, errorOf(fleet.boxOn(astray, usual).sandbox.Pause(bounded(t), ramet.PauseOptions{})), ramet.Unavailable, "give all nodes the same")
}
