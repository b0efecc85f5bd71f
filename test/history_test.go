package test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"ramet/internal/app/server"
	ramet "ramet/sdk/go"
)

func (b *box) steps() (lines []string) {
	b.t.Helper()
	steps, err := b.sandbox.Steps(bounded(b.t))
	must(b.t, err)
	for _, step := range steps {
		lines = append(lines, strings.Join(strings.Fields(fmt.Sprintln(step.Number, step.Kind, step.Command, step.Outcome, step.ExitCode, step.Available)), " "))
	}
	return lines
}

func TestHistory(t *testing.T) {
	s := startServerProcess(t)
	b := s.box(ramet.CreateOptions{History: &ramet.History{}, Name: "work"})
	holder := &box{t: t, sandbox: s.clientWith(b.sandbox.AccessToken).Sandbox("work")}
	b.python("n = [1]")
	for range 2 {
		b.exec(ramet.Command{Line: "echo one >file; exit 3", IdempotencyKey: "once"})
	}
	b.cell(ramet.Cell{Code: "n.append(2); 1/0"})
	waiting := b.start(ramet.Command{Line: "read; echo two >file", StdinOpen: true})
	b.pause()
	b.restart(func() {})
	must(t, b.process(waiting).CloseStdin(bounded(t)))
	eventually(t, "the background command leaves its step", func() bool { return len(b.steps()) == 5 })
	equal(t, b.steps(), []string{
		"0 start 0 true", "1 cell n = [1] ok 0 true", "2 command echo one >file; exit 3 exited 3 true", "3 cell n.append(2); 1/0 error 0 true", "4 command read; echo two >file exited 0 true",
	})
	contains(t, s.script("/", "ramet diff work@2 work@4"), "-one\n+two")

	const state = "n, open('file').read(), __import__('socket').gethostname()"
	exit, err := b.sandbox.Stream(bounded(t), ramet.Command{Line: "sleep 1000"}, ramet.Streams{Started: func(*ramet.Process) { s.script("/", "ramet rewind work 2") }})
	must(t, err)
	equal(t, []any{exit.Outcome, holder.python(state)}, []any{ramet.SandboxLost, `([1], 'one\n', '` + b.sandbox.ID + "')"})
	b.pause()
	must(t, errorOf(b.sandbox.Rewind(bounded(t), 4)))
	contains(t, b.python(state), `([1, 2], 'two\n'`)
	child := &box{t: t, server: s, sandbox: s.Sandbox(s.script("/", "ramet fork work@1"))}
	equal(t, child.run("echo *"), "*")
	must(t, errorOf(child.sandbox.Rewind(bounded(t), 0)))
	refused(t, errorOf(b.sandbox.Rewind(bounded(t), 99)), ramet.NotFound, "no step 99")
	refused(t, errorOf(b.sandbox.Fork(bounded(t), ramet.ForkOptions{Step: new(99)})), ramet.NotFound, "no step 99")
	refused(t, errorOf(s.box(usual).sandbox.Rewind(bounded(t), 0)), ramet.Conflict, "no history")
	b.remove()
	equal(t, child.python("n"), "[1]")
	child.remove()
	eventually(t, "the steps are collected", func() bool { return glob(s.dataDir+"/snapshots/*") == nil })
}

func TestHistoryIsBounded(t *testing.T) {
	s := startServer(t)
	counted := s.box(ramet.CreateOptions{History: &ramet.History{MaxSteps: 3}})
	for i := 1; i <= 20; i++ {
		counted.run("echo " + itoa(i) + " >file")
	}
	const why = "the history keeps only its last 3 (max_steps)"
	refused(t, errorOf(counted.sandbox.Rewind(bounded(t), 17)), ramet.NotFound, why+"; the oldest is 18")
	refused(t, errorOf(counted.sandbox.Fork(bounded(t), ramet.ForkOptions{Step: new(0)})), ramet.NotFound, why)
	refused(t, errorOf(s.Diff(bounded(t), counted.sandbox.At(5), counted.sandbox.Now(), ramet.DiffOptions{})), ramet.NotFound, why)
	notes := s.script("/", "ramet history "+counted.sandbox.ID+" 2>&1 >/dev/null")
	contains(t, notes, "steps 0 to 17 were dropped")
	contains(t, notes, why)
	contains(t, s.script("/", "ramet history --json --dropped "+counted.sandbox.ID), `"limit": "max_steps"`)
	eventually(t, "three are left", func() bool { return len(glob(s.dataDir+"/snapshots/*")) == 3 })
	must(t, errorOf(counted.sandbox.Rewind(bounded(t), 18)))
	equal(t, counted.run("cat file"), "18")
	counted.remove()

	most := byBackEnd(64, 256) // A microVM's steps have its kernel and page cache too.
	sized := s.box(ramet.CreateOptions{History: &ramet.History{MaxMiB: most}})
	for range 10 {
		sized.run("head -c 15M /dev/urandom >file")
	}
	timeline := sized.storedTimeline()
	equal(t, []any{len(timeline.Dropped), timeline.Dropped[0].Limit, timeline.Dropped[0].Last + 1}, []any{1, "max_mib", timeline.Steps[0].Number})
	refused(t, errorOf(sized.sandbox.Rewind(bounded(t), 0)), ramet.NotFound, "more than "+itoa(most)+" MiB (max_mib)")
	newest := sized.snapshotBytes()
	eventually(t, "they fit", func() bool {
		mib, _ := strconv.Atoi(s.script(s.dataDir, "du -sm snapshots 2>/dev/null | cut -f1"))
		return mib <= most+int(newest>>20)+1
	})
	equal(t, len(sized.steps()) >= 2, true)
}

// storedTimeline waits until the last step is on the disk, and the steps that it pushes out are dropped.
func (b *box) storedTimeline() ramet.Timeline {
	b.t.Helper()
	b.pause()
	timeline, err := b.sandbox.Timeline(bounded(b.t))
	must(b.t, err)
	return timeline
}

// snapshotBytes returns the size of the sandbox's whole state.
func (b *box) snapshotBytes() int64 {
	b.t.Helper()
	taken, err := b.sandbox.Snapshot(bounded(b.t), ramet.SnapshotOptions{})
	must(b.t, err)
	must(b.t, b.server.DeleteSnapshot(bounded(b.t), taken.ID))
	return taken.SizeBytes
}

func TestASandboxsOwnFilesDoNotCountAgainstItsHistory(t *testing.T) {
	s := startServerProcess(t, "--archive", t.TempDir())
	most := byBackEnd(48, 256)
	b := s.box(ramet.CreateOptions{History: &ramet.History{MaxMiB: most}})
	b.run("head -c " + itoa(most+8) + "M /dev/urandom >large")
	b.run("echo one >small")
	b.archive() // The next step has to measure a history that is not on the disk.
	b.run("rm small")
	timeline := b.storedTimeline()
	equal(t, []int{len(timeline.Steps), len(timeline.Dropped)}, []int{4, 0})
	equal(t, []bool{*timeline.Steps[1].Bytes > int64(most)<<20, *timeline.Steps[3].Bytes < int64(most)<<19}, []bool{true, true})
	contains(t, s.script("/", "ramet history "+b.sandbox.ID), fmt.Sprintf("%.1f MiB", float64(*timeline.Steps[1].Bytes)/(1<<20)))

	// Once only the history has the file, it counts.
	b.run("rm large")
	timeline = b.storedTimeline()
	equal(t, []any{timeline.Steps[0].Number, timeline.Dropped[0].Limit}, []any{4, "max_mib"})
}

func TestStepThatDoesNotFitIsMarked(t *testing.T) {
	b := startServer(t, func(o *server.Options) { o.Limits.ProjectStorageMiB = 30 }).box(ramet.CreateOptions{History: &ramet.History{}})
	b.run("head -c 40M /dev/urandom >file")
	eventually(t, "it is marked", func() bool { return strings.HasSuffix(b.steps()[1], "false") })
	refused(t, errorOf(b.sandbox.Rewind(bounded(t), 1)), ramet.BadSnapshot, "may take 30 MiB")
	steps, err := b.sandbox.Steps(bounded(t))
	must(t, err)
	equal(t, []any{steps[1].NotStoredReason, steps[1].Bytes == nil}, []any{"no_space", true})
	contains(t, b.server.script("/", "ramet history "+b.sandbox.ID+" 2>&1"), "step 1 was not stored: the project's snapshots")
	equal(t, b.run("wc -c <file"), itoa(40<<20))
}

func TestPromote(t *testing.T) {
	s := startServerProcess(t, "--max-sandboxes", "3", "--queue-timeout", "5s")
	parent := s.box(ramet.CreateOptions{Name: "work", Persistent: true})
	holder := &box{t: t, sandbox: s.clientWith(parent.sandbox.AccessToken).Sandbox("work")}
	add, want := parent.remember(), ""
	for _, before := range []func(*box){func(*box) {}, func(*box) { parent.pause() }, (*box).pause, func(*box) {}} {
		forks := parent.fork(2)
		add(parent, "lost")
		add(forks[1], "lost")
		want += "x"
		add(forks[0], "x")
		before(forks[0])
		promoted, err := forks[0].sandbox.Promote(bounded(t), ramet.PromoteOptions{})
		must(t, err)
		equal(t, []any{promoted.ID, promoted.Name, promoted.Persistent, forks[0].describe().EndReason}, []any{parent.sandbox.ID, "work", true, "promoted"})
		equal(t, []string{add(holder, ""), holder.run("hostname")}, []string{want, parent.sandbox.ID})
		refused(t, errorOf(forks[0].sandbox.Run(bounded(t), "true")), ramet.SandboxEnded, parent.sandbox.ID)
		forks[1].remove()
	}
	parent.restart(func() {})
	equal(t, add(parent, ""), want)

	child := parent.fork(1)[0]
	exit, err := child.sandbox.Stream(bounded(t), ramet.Command{Line: "until [ -e go ]; do sleep 0.01; done"}, ramet.Streams{Started: func(*ramet.Process) {
		must(t, errorOf(child.sandbox.Promote(bounded(t), ramet.PromoteOptions{Into: "work"})))
		parent.run("touch go")
	}})
	must(t, err)
	equal(t, exit.Outcome, ramet.Exited)
	refused(t, errorOf(parent.sandbox.Promote(bounded(t), ramet.PromoteOptions{})), ramet.Conflict, "no fork")
	refused(t, errorOf(parent.fork(1)[0].sandbox.Promote(bounded(t), ramet.PromoteOptions{Into: s.box(usual).sandbox.ID})), ramet.Conflict, "unrelated")
}

func TestGroupEndsWithItsLease(t *testing.T) {
	s := startServerProcess(t)
	lease := 1500 * time.Millisecond * slowdown
	group, err := s.CreateGroup(bounded(t), lease)
	must(t, err)
	job := s.shell("/", "exec ramet group hold "+group.ID)
	must(t, job.Start())
	outsider := s.box(usual)
	root := s.box(ramet.CreateOptions{Group: group.ID, Persistent: true, History: &ramet.History{}})
	root.fork(2)[0].fork(1)[0].pause()
	must(t, errorOf(outsider.sandbox.Fork(bounded(t), ramet.ForkOptions{Group: group.ID})))
	refused(t, errorOf(s.tenant().Create(bounded(t), ramet.CreateOptions{Group: group.ID})), ramet.NotFound, "no group")
	root.restart(func() { time.Sleep(lease) })
	time.Sleep(2 * lease)
	equal(t, s.script("/", "ramet ls | wc -l"), "7")

	must(t, job.Process.Kill())
	_ = job.Wait()
	eventually(t, "the tree is gone", func() bool {
		return s.script("/", "ramet ls | wc -l") == "2" && glob(s.dataDir+"/snapshots/s[sn]*") == nil
	})
	refused(t, errorOf(s.RenewGroup(bounded(t), group.ID)), ramet.NotFound, "run out")
	refused(t, errorOf(s.Create(bounded(t), ramet.CreateOptions{Group: group.ID})), ramet.NotFound, "no group")
	equal(t, s.script("/", `g=$(ramet group create); ramet create --group $g >/dev/null; ramet group ls | wc -l; ramet group rm $g; ramet ls | wc -l`), "2\n2")
}

func TestCLIForCodeAndGrading(t *testing.T) {
	s := startServer(t)
	equal(t, s.script(t.TempDir(), `exec 2>&1; id=$(ramet create); c=$(ramet context create -l bash -w /tmp $id)
		echo 'x = 6; print("out")' | ramet code $id; ramet code $id 'x * 7'; ramet code -c $c $id 'pwd; false'; echo $?
		ramet code --timeout 100ms -c $c $id 'sleep 9' 2>/dev/null; echo $?
		ramet context restart $id python; ramet code $id x 2>&1 | tail -1; ramet context rm $id $c; ramet context ls $id | wc -l
		ramet snapshot take --name start $id >/dev/null; ramet exec -n $id 'echo 3 >a; echo 4 >b'; ramet diff snapshot:start $id | patch -sp3; cat b
		echo 'cat ?; exit 5' >check; ramet grade -p /home/user/a --hidden check:/tmp/check start $id 'sh /tmp/check'; echo $?`),
		"out\n42\n/tmp\nExitStatus: 1\n1\n124\nNameError: name 'x' is not defined\n2\n4\nramet: 1 changes applied, 1 ignored\n3\n5")
}
