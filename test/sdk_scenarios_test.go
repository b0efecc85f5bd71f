package test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"testing/iotest"
	"time"

	ramet "ramet/sdk/go"
)

// scenario is one of testdata/sdks/scenarios.txt through the Go SDK. An error that it does not expect ends it with a panic.
type scenario struct {
	*ramet.Client
	ctx     context.Context
	env     map[string]string
	said    *bytes.Buffer
	closing []*ramet.Sandbox
}

func runGoScenarios(ctx context.Context, client *ramet.Client, env map[string]string, names []string) []byte {
	var said bytes.Buffer
	for _, name := range names {
		func() {
			s := &scenario{Client: client, ctx: ctx, env: env, said: &said}
			defer func() {
				if failure := recover(); failure != nil {
					fmt.Fprintf(&said, "%v\n%s", failure, debug.Stack())
				}
				for _, sandbox := range s.closing {
					_ = sandbox.Close(ctx)
				}
			}()
			s.say("==", name)
			map[string]func(){
				"cycle": s.cycle, "commands": s.commands, "input": s.input, "streams": s.streams, "processes": s.processes, "files": s.files, "watch": s.watch,
				"code": s.code, "cancels": s.cancels, "figures": s.figures, "forks": s.forks, "history": s.history, "pauses": s.pauses, "settings": s.settings,
				"network": s.network, "storage": s.storage, "templates": s.templates, "grading": s.grading, "operator": s.operator,
				"errors": s.errors, "lossy": s.lossy, "cutting": s.cutting, "connections": s.connections, "restart": s.restart,
			}[name]()
		}()
	}
	return said.Bytes()
}

func (s *scenario) say(values ...any) {
	fmt.Fprintln(s.said, strings.ReplaceAll(strings.TrimSuffix(fmt.Sprintln(values...), "\n"), "\n", `\n`))
}

func done(err error) {
	if err != nil {
		panic(err)
	}
}

func got[Value any](value Value, err error) Value {
	done(err)
	return value
}

func refusalOf[Value any](_ Value, err error) *ramet.Error {
	refusal, _ := errors.AsType[*ramet.Error](err)
	return refusal
}

func each[Item any](items []Item, value func(Item) any) (values []any) {
	for _, item := range items {
		values = append(values, value(item))
	}
	return values
}

type onText func(text string)

func (f onText) Write(p []byte) (int, error) { f(string(p)); return len(p), nil }

func (s *scenario) create(options ramet.CreateOptions) *ramet.Sandbox {
	s.closing = append(s.closing, got(s.Create(s.ctx, options)))
	return s.closing[len(s.closing)-1]
}

func (s *scenario) fork(sandbox *ramet.Sandbox, options ramet.ForkOptions) []*ramet.Sandbox {
	children := got(sandbox.Fork(s.ctx, options))
	s.closing = append(s.closing, children...)
	return children
}

func (s *scenario) run(sandbox *ramet.Sandbox, line string) ramet.Result {
	return got(sandbox.Run(s.ctx, line))
}

func (s *scenario) value(sandbox *ramet.Sandbox, code string) string {
	return got(sandbox.RunCode(s.ctx, code)).Text()
}

func (s *scenario) output(process *ramet.Process, from *ramet.Offsets) (string, int) {
	var stdout strings.Builder
	exit := got(process.Output(s.ctx, ramet.OutputOptions{Stdout: &stdout, Follow: true, From: from}))
	return stdout.String(), exit.ExitCode
}

func (s *scenario) count(sandbox *ramet.Sandbox) string {
	var stdout strings.Builder
	got(sandbox.Stream(s.ctx, ramet.Command{Line: "wc -c"}, ramet.Streams{Stdin: bytes.NewReader(make([]byte, 3<<20)), Stdout: &stdout}))
	return stdout.String()
}

func (s *scenario) running() int { return len(got(s.List(s.ctx, ramet.Running))) }

func (s *scenario) through(route string) *ramet.Client {
	return ramet.NewClient(ramet.Config{URL: s.env["PROXY"] + route, APIKey: s.env["RAMET_API_KEY"]})
}

func (s *scenario) tar() io.Reader { return bytes.NewReader(got(os.ReadFile(s.env["TAR"]))) }

func readAll(body io.ReadCloser, err error) []byte {
	defer got(body, err).Close()
	return got(io.ReadAll(body))
}

func (s *scenario) cycle() {
	sandbox := s.create(ramet.CreateOptions{})
	s.say(sandbox.State, sandbox.Template, sandbox.MemoryMiB, sandbox.ExpiresAt.After(time.Now()))
	result := s.run(sandbox, "echo ready")
	s.say(result.Stdout, result.ExitCode, result.Outcome)
	done(sandbox.Close(s.ctx))
	s.say(refusalOf(s.Get(s.ctx, sandbox.ID)).Code)
}

func (s *scenario) commands() {
	sandbox := s.create(ramet.CreateOptions{Env: map[string]string{"my_Name": "wörld"}})
	failed := s.run(sandbox, "echo out; echo err >&2; exit 3")
	s.say(failed.ExitCode, failed.Stdout, failed.Stderr)
	s.say(got(sandbox.Exec(s.ctx, ramet.Command{Argv: []string{"printf", "%s|", "a b", "$HOME"}})).Stdout)
	s.say(got(sandbox.Exec(s.ctx, ramet.Command{Line: "echo $my_Name $PWD $(whoami)", Dir: "/tmp", User: "root"})).Stdout)
	s.say(got(sandbox.Exec(s.ctx, ramet.Command{Line: "sleep 60", Timeout: 50 * time.Millisecond})).Outcome)
	killed := s.run(sandbox, "kill $$")
	s.say(killed.Outcome, killed.Signal, killed.ExitCode)
	binary := s.run(sandbox, `printf 'a\0b\377'`).Stdout
	s.say(len(binary), binary[3])
	split := s.run(sandbox, `printf '\342\202'; sleep 0.1; printf '\254'`).Stdout
	s.say(split, len(split))
}

func (s *scenario) input() {
	sandbox := s.create(ramet.CreateOptions{})
	s.say(s.count(sandbox))
	streams := ramet.Streams{Stdin: bytes.NewReader(make([]byte, 8<<20)), Stdout: onText(func(text string) { s.say(text) })}
	exit := got(sandbox.Stream(s.ctx, ramet.Command{Line: "echo unread"}, streams))
	s.say(exit.Outcome, exit.ExitCode)
	broken := iotest.ErrReader(&ramet.Error{Code: ramet.SandboxEnded, Message: "another one"})
	s.say(refusalOf(sandbox.Stream(s.ctx, ramet.Command{Line: "cat"}, ramet.Streams{Stdin: broken})).Code)
}

func (s *scenario) streams() {
	sandbox := s.create(ramet.CreateOptions{})
	var process *ramet.Process
	streams := ramet.Streams{
		Started: func(started *ramet.Process) { process = started },
		Stdout:  onText(func(text string) { s.say("stdout", text); done(process.Write(s.ctx, []byte("\n"))) }),
		Stderr:  onText(func(text string) { s.say("stderr", text) }),
	}
	exit := got(sandbox.Stream(s.ctx, ramet.Command{Line: "echo one; read; echo two >&2; exit 7", StdinOpen: true}, streams))
	s.say(exit.Outcome, exit.ExitCode)
	streams.Stdout = onText(func(string) { done(process.Kill(s.ctx)) })
	exit = got(sandbox.Stream(s.ctx, ramet.Command{Line: "echo begun; sleep 600"}, streams))
	s.say(exit.Outcome, exit.Signal)
}

func (s *scenario) processes() {
	sandbox := s.create(ramet.CreateOptions{})
	cat := got(sandbox.Start(s.ctx, ramet.Command{Line: "cat", StdinOpen: true}))
	s.say(cat.Command, cat.Exit == nil)
	done(errors.Join(cat.Write(s.ctx, []byte("hello\n")), cat.CloseStdin(s.ctx)))
	s.say(s.output(got(sandbox.Process(s.ctx, cat.ID)), nil))
	rest, _ := s.output(cat, &ramet.Offsets{Stdout: 2})
	s.say(rest)
	listed := got(sandbox.Processes(s.ctx))
	s.say(len(listed), listed[0].Exit.Outcome)
	sleeper := got(sandbox.Start(s.ctx, ramet.Command{Argv: []string{"sleep", "600"}}))
	done(sleeper.Signal(s.ctx, "SIGINT"))
	s.say(got(sleeper.Wait(s.ctx)).Signal)
	terminal := got(sandbox.Start(s.ctx, ramet.Command{Line: "read; stty size", PTY: &ramet.TerminalSize{Columns: 80, Rows: 24}, StdinOpen: true}))
	done(errors.Join(terminal.Resize(s.ctx, ramet.TerminalSize{Columns: 100, Rows: 30}), terminal.Write(s.ctx, []byte("\n"))))
	size, _ := s.output(terminal, nil)
	s.say(strings.TrimSpace(size))
}

func (s *scenario) files() {
	name, files := "a b/ü&?.txt", s.create(ramet.CreateOptions{}).Files()
	written := got(files.Upload(s.ctx, name, strings.NewReader("héllo"), 0o600))
	s.say(written.Path, got(files.Stat(s.ctx, name)).Size, written.Mode)
	s.say(string(got(files.Read(s.ctx, name))))
	s.say(string(readAll(files.Open(s.ctx, name, 3))))
	listed := slices.DeleteFunc(got(files.List(s.ctx, ".", true)), func(file ramet.File) bool { return !strings.Contains(file.Path, "a b") })
	s.say(each(listed, func(file ramet.File) any { return file.Path })...)
	s.say(got(files.MakeDirWithMode(s.ctx, "d", 0o700)).Mode)
	s.say(got(files.Move(s.ctx, name, "d/moved")).Path)
	s.say(got(files.As("root").Write(s.ctx, "/etc/mine", nil)).Owner)
	got(files.UploadTar(s.ctx, "unpacked", s.tar()))
	s.say(string(got(files.Read(s.ctx, "unpacked/packed"))))
	got(files.UploadTar(s.ctx, "copy", bytes.NewReader(readAll(files.DownloadTar(s.ctx, "d")))))
	s.say(string(got(files.Read(s.ctx, "copy/moved"))))
	large := got(io.ReadAll(io.LimitReader(rand.Reader, 8<<20)))
	s.say(got(files.Write(s.ctx, "large", large)).Size, bytes.Equal(large, got(files.Read(s.ctx, "large"))))
	done(files.Remove(s.ctx, "d", true))
	s.say(refusalOf(files.Read(s.ctx, "d/moved")).Code)
}

func (s *scenario) watch() {
	sandbox := s.create(ramet.CreateOptions{})
	got(sandbox.Files().MakeDir(s.ctx, "d"))
	events := got(sandbox.Files().Watch(s.ctx, "d", false))
	defer events.Close()
	s.run(sandbox, "touch d/new")
	event := got(events.Next())
	s.say(event.Type, event.Path)
}

func (s *scenario) code() {
	sandbox := s.create(ramet.CreateOptions{})
	run := func(cell ramet.Cell) ramet.Execution { return got(sandbox.RunCell(s.ctx, cell)) }
	s.value(sandbox, "x = 41")
	var printed strings.Builder
	sum := run(ramet.Cell{Code: "print('printed'); x + 1", Stdout: &printed})
	s.say(sum.Text(), sum.Outcome)
	s.say(printed.String())
	failed := run(ramet.Cell{Code: "1 / 0"})
	s.say(failed.Outcome, failed.Error.Name)
	s.say(run(ramet.Cell{Code: "import time; time.sleep(60)", Timeout: 200 * time.Millisecond}).Outcome, s.value(sandbox, "x"))
	s.say(run(ramet.Cell{Code: "6 * 7", Language: "javascript"}).Text())
	other := got(sandbox.CreateContext(s.ctx, ramet.ContextOptions{}))
	done(errors.Join(sandbox.RestartContext(s.ctx, other.ID), sandbox.InterruptContext(s.ctx, other.ID)))
	s.say(run(ramet.Cell{Code: "x", Context: other.ID}).Error.Name, len(got(sandbox.Contexts(s.ctx))))
	done(sandbox.DeleteContext(s.ctx, other.ID))
	var events []any
	note := func(event string) { events = slices.Compact(append(events, event)) }
	run(ramet.Cell{Code: "print(1); 2", Stdout: onText(func(string) { note("stdout") }), OnResult: func(ramet.CellResult) { note("result") }})
	s.say(events...)
}

func (s *scenario) cancels() {
	sandbox := s.create(ramet.CreateOptions{})
	first := got(sandbox.RunCell(s.ctx, ramet.Cell{Code: s.env["UNTIL_GO"], Stdout: onText(func(string) {
		briefly, leave := context.WithTimeout(s.ctx, 100*time.Millisecond)
		defer leave()
		_, _ = sandbox.RunCell(briefly, ramet.Cell{Code: "x = 0", IdempotencyKey: "second"})
		done(sandbox.Cancel(s.ctx, "second"))
		got(sandbox.Files().Write(s.ctx, "go", nil))
	})}))
	s.say(first.Outcome, s.value(sandbox, "x"))
	sleeper := got(sandbox.Start(s.ctx, ramet.Command{Line: "sleep 600", IdempotencyKey: "sleeper"}))
	done(errors.Join(sandbox.Cancel(s.ctx, "sleeper"), sandbox.Cancel(s.ctx, "early")))
	end := got(sleeper.Wait(s.ctx))
	s.say(end.Outcome, end.Signal)
	s.say(refusalOf(sandbox.Exec(s.ctx, ramet.Command{Line: "1", IdempotencyKey: "early"})).Code, refusalOf(sandbox.RunCell(s.ctx, ramet.Cell{IdempotencyKey: "early"})).Code)
}

func (s *scenario) figures() {
	sandbox := s.create(ramet.CreateOptions{Template: "code-interpreter"})
	results := got(sandbox.RunCode(s.ctx, "import pandas as pd; frame = pd.DataFrame({'n': [3, 1, 2]}); frame.plot(); frame")).Results
	frame := results[slices.IndexFunc(results, func(result ramet.CellResult) bool { return result.Main })].DataFrame()
	figures := slices.DeleteFunc(results, func(result ramet.CellResult) bool { return result.PNG() == nil })
	s.say(len(figures), bytes.HasPrefix(figures[0].PNG(), []byte("\x89PNG")))
	s.say(frame.Columns[0], frame.TotalRows, frame.Rows[2][0])
}

func (s *scenario) forks() {
	sandbox, only := s.create(ramet.CreateOptions{}), []string{"/home/user/new"}
	s.value(sandbox, "x = 41")
	child := s.fork(sandbox, ramet.ForkOptions{})[0]
	s.say(child.ParentID == sandbox.ID, s.value(child, "x"))
	sums := each(s.fork(sandbox, ramet.ForkOptions{Count: 3}), func(child *ramet.Sandbox) any { return s.value(child, "x += 1; x") })
	s.say(append([]any{len(sums)}, sums...)...)
	s.value(child, "x = 7; open('new', 'w').write('line')")
	change := got(s.Diff(s.ctx, sandbox.Now(), child.Now(), ramet.DiffOptions{Paths: only})).Changes[0]
	s.say(change.Kind, change.Path, strings.Contains(change.Patch, "+line"))
	merge := got(sandbox.Merge(s.ctx, child.Now(), ramet.MergeOptions{Paths: only}))
	s.say(merge.Merged, len(merge.Changes))
	s.say(got(child.Promote(s.ctx, ramet.PromoteOptions{})).ID == sandbox.ID, s.value(sandbox, "x"))
}

func (s *scenario) history() {
	sandbox := s.create(ramet.CreateOptions{History: &ramet.History{MaxSteps: 6}})
	s.value(sandbox, "x = 1")
	s.run(sandbox, "touch f")
	steps := got(sandbox.Steps(s.ctx))
	s.say(each(steps, func(step ramet.Step) any { return step.Kind })...)
	changes := got(s.Diff(s.ctx, sandbox.At(steps[1].Number), sandbox.At(steps[2].Number), ramet.DiffOptions{})).Changes
	s.say(changes[len(changes)-1].Path)
	s.value(sandbox, "x = 2")
	s.say(s.value(s.fork(sandbox, ramet.ForkOptions{Step: &steps[1].Number})[0], "x"))
	got(sandbox.Rewind(s.ctx, steps[1].Number))
	s.say(s.value(sandbox, "x"), s.run(sandbox, "test -e f").ExitCode == 0)
	got(sandbox.Pause(s.ctx, ramet.PauseOptions{}))
	timeline := got(sandbox.Timeline(s.ctx))
	dropped := timeline.Dropped[0]
	s.say(dropped.First, dropped.Last, dropped.Limit, dropped.LastAt.After(steps[0].CreatedAt), *timeline.Steps[0].Bytes > 0)
	done(sandbox.Delete(s.ctx))
}

func (s *scenario) pauses() {
	sandbox := s.create(ramet.CreateOptions{Name: "kept", Persistent: true})
	s.value(sandbox, "x = 41; open('f', 'w').close()")
	done(sandbox.Close(s.ctx))
	s.say(got(s.Get(s.ctx, "kept")).State)
	s.say(got(sandbox.Resume(s.ctx, ramet.ResumeOptions{})).State, s.value(sandbox, "x"))
	snapshot := got(sandbox.Snapshot(s.ctx, ramet.SnapshotOptions{Name: "before"}))
	changed := each(got(s.SnapshotFiles(s.ctx, "before")), func(file ramet.ChangedFile) any { return file.Path })
	s.say(got(s.GetSnapshot(s.ctx, snapshot.ID)).Name, slices.Contains(changed, "/home/user/f"), len(got(s.ListSnapshots(s.ctx))))
	s.value(sandbox, "x = 0")
	s.say(s.value(got(sandbox.RollBack(s.ctx, "before")), "x"))
	s.say(s.value(got(sandbox.Pause(s.ctx, ramet.PauseOptions{})), "x"))
	export := readAll(s.ExportSnapshot(s.ctx, "before", ramet.ExportOptions{WithoutImage: true, WithMemory: true}))
	s.say(got(s.ImportSnapshot(s.ctx, "again", bytes.NewReader(export))).Name, s.value(s.create(ramet.CreateOptions{Snapshot: "again"}), "x"))
	s.say(got(sandbox.Archive(s.ctx)).Archived, got(s.ArchiveSnapshot(s.ctx, "again")).Archived)
	done(errors.Join(sandbox.Delete(s.ctx), s.DeleteSnapshot(s.ctx, "before"), s.DeleteSnapshot(s.ctx, "again")))
}

func (s *scenario) settings() {
	a, b := map[string]string{"my_Team": "a"}, map[string]string{"my_Team": "b=c"}
	sandbox, _ := s.create(ramet.CreateOptions{TTL: ramet.NoTTL, Labels: a}), s.create(ramet.CreateOptions{Labels: a})
	if sandbox.ExpiresAt.IsZero() {
		s.say("none")
	}
	s.say(got(sandbox.SetTTL(s.ctx, time.Hour)).ExpiresAt.Sub(sandbox.CreatedAt).Round(20*time.Minute) == time.Hour)
	if idle := got(sandbox.SetIdle(s.ctx, ramet.Idle{After: 90 * time.Second})).Idle; !idle.Delete {
		s.say("pause", idle.After.Milliseconds())
	}
	resized := got(sandbox.Resize(s.ctx, ramet.Size{CPUs: 3, MemoryMiB: 2048}))
	s.say(resized.CPUs, resized.MemoryMiB)
	both := got(s.Find(s.ctx, ramet.Filter{Labels: a}))
	got(sandbox.SetLabels(s.ctx, b))
	s.say(len(both), len(got(s.Find(s.ctx, ramet.Filter{Labels: b}))))
	first, after, err := s.Page(s.ctx, ramet.Filter{Limit: 1})
	second, end, again := s.Page(s.ctx, ramet.Filter{Limit: 1, After: after})
	done(errors.Join(err, again))
	s.say(len(first), after != "", len(second), end != "")
	metrics := got(sandbox.Metrics(s.ctx))
	s.say(metrics.MemoryMiB, metrics.MemoryBytes > 0)
}

func (s *scenario) network() {
	hosts := []string{"api.example.test"}
	got(s.SetSecret(s.ctx, "ONLY", "the-value", ramet.Binding{Hosts: hosts}))
	sandbox := s.create(ramet.CreateOptions{Network: ramet.Network{Egress: ramet.Egress{Allow: hosts}, Secrets: []string{"ONLY"}}})
	s.say(sandbox.Network.Allow[0])
	secret := got(s.Secrets(s.ctx))[0]
	s.say(secret.Name, secret.Hosts[0])
	s.run(got(sandbox.SetNetwork(s.ctx, ramet.Network{Egress: ramet.Egress{Allow: []string{}}})), "getent hosts other.example.test")
	s.say(got(sandbox.Traffic(s.ctx))[0].Outcome)
	port := got(sandbox.Port(s.ctx, 8000))
	s.say(port.Public, strings.Contains(port.URL, sandbox.ID))
	s.say(strings.Contains(got(sandbox.Link(s.ctx, 8000, time.Minute)).URL, sandbox.ID))
	got(sandbox.Files().Write(s.ctx, "echo.py", []byte(s.env["ECHO"])))
	s.run(sandbox, "python3 echo.py >log 2>&1 & until [ -s log ]; do sleep 0.05; done")
	tunnel, sent := got(sandbox.Dial(s.ctx, 8000)), got(io.ReadAll(io.LimitReader(rand.Reader, 1_000_000)))
	got(tunnel.Write(sent))
	received := readAll(tunnel, tunnel.CloseWrite())
	s.say(len(received), bytes.Equal(received, sent))
	done(s.DeleteSecret(s.ctx, "ONLY"))
}

func (s *scenario) storage() {
	s.say(got(s.CreateVolume(s.ctx, "data", 16)).Name, got(s.Volumes(s.ctx))[0].SizeMiB)
	got(s.VolumeFiles("data").Write(s.ctx, "/report.txt", []byte("shared")))
	got(s.ResizeVolume(s.ctx, "data", 32))
	sandbox := s.create(ramet.CreateOptions{Mounts: []ramet.Mount{{Volume: "data", Path: "/data"}}})
	s.say(s.run(sandbox, "cat /data/report.txt").Stdout, got(s.GetVolume(s.ctx, "data")).SizeMiB)
	s.say(s.run(got(sandbox.SetMounts(s.ctx, ramet.Mount{Volume: "data", Path: "/data", ReadOnly: true})), "touch /data/new || printf ro").Stdout)
	artifact := got(sandbox.SaveArtifact(s.ctx, "/data/report.txt", ramet.ArtifactOptions{TTL: 10 * time.Minute}))
	done(sandbox.Close(s.ctx))
	s.say(artifact.Name, got(s.GetArtifact(s.ctx, artifact.ID)).SizeBytes, !artifact.ExpiresAt.IsZero())
	link := got(s.LinkArtifact(s.ctx, artifact.ID, 0))
	s.say(string(readAll(s.OpenArtifact(s.ctx, artifact.ID))), strings.Contains(link.URL, artifact.ID), len(got(s.Artifacts(s.ctx, sandbox.ID))))
	done(errors.Join(s.DeleteArtifact(s.ctx, artifact.ID), s.DeleteVolume(s.ctx, "data", false)))
}

func (s *scenario) templates() {
	image := got(s.Pull(s.ctx, s.env["IMAGE"], ramet.PullOptions{}))
	s.say(strings.HasPrefix(image.Digest, "sha256:"), len(got(s.Images(s.ctx))), got(s.ImageBytes(s.ctx)) > 0)
	var seen, log strings.Builder
	template := got(s.Build(s.ctx, "web", ramet.BuildOptions{
		From: image.Reference, Context: s.tar(), NoCache: true, Progress: func(progress ramet.Progress) { seen.WriteString(progress.Text) },
		Steps: []ramet.BuildStep{{Copy: []string{"packed"}, To: "/packed"}, {Env: map[string]string{"my_Name": "set"}}, {Run: "echo built-$my_Name"}},
	}))
	s.say(template.Name, strings.Contains(seen.String(), "built-set"))
	sandbox := s.create(ramet.CreateOptions{Template: "web"})
	s.say(s.run(sandbox, `printf "%s %s" "$(cat /packed)" $my_Name`).Stdout)
	options := ramet.CommitOptions{Env: map[string]string{"my_Other": "1"}, Network: ramet.Network{Disabled: true}}
	options.MemoryMiB = 200
	kept := got(s.Commit(s.ctx, sandbox.Now(), "kept", options))
	s.say(kept.Name, kept.MemoryMiB, kept.Network.Disabled)
	done(s.DeleteTemplate(s.ctx, "kept"))
	limited := s.through("/limited")
	defer limited.Close()
	s.say(got(limited.BuildLog(s.ctx, got(s.Builds(s.ctx, "web"))[0].ID, &log, false)).State, strings.Contains(log.String(), "built-set"))
	archive := got(s.ExportImage(s.ctx, "web", ramet.ExportImageOptions{Tag: "app:v1"}))
	defer archive.Close()
	s.say(bytes.Contains(got(io.ReadAll(archive)), []byte(`"RepoTags":["app:v1"]`)))
	got(s.TagTemplate(s.ctx, "web", "web:stable"))
	got(s.SetPool(s.ctx, "web", 1))
	s.say(append(each(got(s.Templates(s.ctx)), func(template ramet.Template) any { return template.Name }), got(s.Template(s.ctx, "web")).Pool)...)
	outside := &ramet.Compose{Files: []string{"../compose.yaml"}}
	s.say(refusalOf(s.Build(s.ctx, "stack", ramet.BuildOptions{Compose: outside})).Field)
	done(errors.Join(s.DeleteTemplate(s.ctx, "web"), s.DeleteTemplate(s.ctx, "web:stable"), s.DeleteImage(s.ctx, image.Reference)))
}

func (s *scenario) grading() {
	group := got(s.CreateGroup(s.ctx, 4*time.Second))
	holding, release := context.WithCancel(s.ctx)
	defer release()
	go func() { _ = s.HoldGroup(holding, group.ID) }()
	s.say(got(s.GetGroup(s.ctx, group.ID)).LeaseMS, len(got(s.ListGroups(s.ctx))))
	work := got(s.Create(s.ctx, ramet.CreateOptions{Group: group.ID}))
	trusted := got(work.Snapshot(s.ctx, ramet.SnapshotOptions{}))
	s.run(work, "printf honest >answer; touch cheat /tmp/conftest.py; sleep 5")
	grade := got(s.Grade(s.ctx, ramet.GradeOptions{
		Line: "echo $(cat /tmp/answer /tmp/check) $USER", Snapshot: trusted.ID, Work: work.Now(), Paths: []string{"/home/user/answer", "/tmp"},
		Hidden: []ramet.HiddenFile{{Path: "/tmp/check", Data: []byte("hidden")}}, Setup: "cp answer /tmp", Grader: "root",
	}))
	s.say(grade.ExitCode, grade.Stdout, strings.Count(fmt.Sprint(grade.Applied), "/answer"), strings.Count(fmt.Sprint(grade.Ignored), "/cheat"), grade.IgnoredHooks[0])
	done(errors.Join(s.DeleteSnapshot(s.ctx, trusted.ID), s.DeleteGroup(s.ctx, group.ID)))
	s.say(s.running())
}

func (s *scenario) operator() {
	project, key := s.env["PROJECT"], got(s.CreateKey(s.ctx, ramet.KeyOptions{Name: "reader", Scope: ramet.ScopeRead, TTL: 10 * time.Minute}))
	s.say(key.Name, key.Scope, slices.ContainsFunc(got(s.Keys(s.ctx)), func(other ramet.Key) bool { return other.ID == key.ID }))
	s.say(refusalOf(s.WithKey(key.Secret).Create(s.ctx, ramet.CreateOptions{})).Code)
	done(s.RevokeKey(s.ctx, key.ID))
	s.say(refusalOf(s.WithKey(key.Secret).List(s.ctx, ramet.Running)).Code)
	done(s.SetQuota(s.ctx, project, ramet.Quota{Use: ramet.Use{Sandboxes: 50}}))
	quota, used, err := s.Quota(s.ctx, project)
	s.say(got(quota, err).Sandboxes, used.Sandboxes)
	done(s.SetCeiling(s.ctx, project, ramet.Ceiling{PrivatePorts: true, Open: []string{"host.internal:9"}}))
	ceiling := got(s.Ceiling(s.ctx, project))
	s.say(ceiling.PrivatePorts, len(ceiling.Open))
	events := got(s.FollowEvents(s.ctx, ramet.EventFilter{Types: []string{"sandbox.created", "sandbox.ended"}}))
	defer events.Close()
	sandbox := s.create(ramet.CreateOptions{})
	done(sandbox.Close(s.ctx))
	var mine []any
	for len(mine) < 2 {
		if event := got(events.Next()); event.Data.SandboxID == sandbox.ID {
			mine = append(mine, event.Type)
		}
	}
	s.say(mine...)
	s.say(len(got(s.Events(s.ctx, ramet.EventFilter{Sandbox: sandbox.ID}))))
	webhook := got(s.CreateWebhook(s.ctx, "http://127.0.0.1:9/hook", "snapshot.archived"))
	done(s.RetryWebhook(s.ctx, webhook.ID))
	s.say(len(got(s.Webhooks(s.ctx))), strings.HasPrefix(webhook.Secret, "whsec_"))
	done(s.DeleteWebhook(s.ctx, webhook.ID))
	row := got(s.Usage(s.ctx, ramet.UsageQuery{})).Rows[0]
	s.say(row.Key == project, row.MemoryGiBSeconds > 0)
	entries, _, err := s.Audit(s.ctx, ramet.AuditQuery{About: webhook.ID})
	s.say(got(entries, err)[0].Project == project, entries[0].Outcome == "ok")
	s.say(got(s.ArchiveStatus(s.ctx)).Objects > 0)
	disks := got(s.DiskUsage(s.ctx, ramet.DiskOptions{Limit: 1}))
	plans := got(s.Prune(s.ctx, ramet.PruneOptions{DryRun: true, UnusedFor: time.Hour}))
	s.say(disks[0].Totals[0].Kind, len(disks) == len(disks[0].OtherNodes)+1, plans[0].DryRun)
}

func (s *scenario) errors() {
	missing := refusalOf(s.Get(s.ctx, "missing"))
	s.say(missing.Code, missing.Status)
	invalid := refusalOf(s.Create(s.ctx, ramet.CreateOptions{CPUs: 1000}))
	s.say(invalid.Code, invalid.Field)
	sandbox := s.create(ramet.CreateOptions{Name: "taken"})
	s.say(refusalOf(sandbox.Exec(s.ctx, ramet.Command{Argv: []string{"no-such-program"}})).Code)
	s.say(refusalOf(sandbox.Exec(s.ctx, ramet.Command{Line: "true", IdempotencyKey: "a\nb"})).Code)
	s.say(refusalOf(s.Create(s.ctx, ramet.CreateOptions{Name: "taken"})).Code)
	stranger := refusalOf(s.WithKey("wrong").List(s.ctx, ramet.Running))
	s.say(stranger.Code, stranger.Status)
	s.say(refusalOf(0, s.Sandbox("../sandboxes/taken").Delete(s.ctx)).Code)
	lost := got(sandbox.Stream(s.ctx, ramet.Command{Line: "echo begun; sleep 600"}, ramet.Streams{Stdout: onText(func(string) { done(sandbox.Delete(s.ctx)) })}))
	s.say(lost.Outcome, lost.ExitCode)
	if errors.As(ramet.NewClient(ramet.Config{URL: "127.0.0.1:9"}).Health(s.ctx), new(*ramet.ConnectionError)) {
		s.say("connection")
	}
}

func (s *scenario) lossy() {
	far := s.through("/lossy")
	defer far.Close()
	done(far.Health(s.ctx))
	sandbox := got(far.Create(s.ctx, ramet.CreateOptions{}))
	s.say(s.running())
	lines := s.run(sandbox, "echo >>runs; for i in $(seq 40); do echo $i; sleep 0.01; done").Stdout
	s.say(strings.TrimSpace(s.run(sandbox, "wc -l <runs").Stdout), strings.Count(lines, "\n"), lines == s.run(sandbox, "seq 40").Stdout)
	s.say(s.count(sandbox))
	cell := got(sandbox.RunCode(s.ctx, "import time\nruns = globals().get('runs', 0) + 1\nfor i in range(40): print(i, flush=True); time.sleep(0.01)\nruns"))
	s.say(cell.Text(), strings.Count(cell.Stdout, "\n"))
	children := got(sandbox.Fork(s.ctx, ramet.ForkOptions{Count: 2}))
	s.say(len(children), s.running())
	done(errors.Join(children[0].Close(s.ctx), children[1].Close(s.ctx)))
	events := got(far.FollowEvents(s.ctx, ramet.EventFilter{Sandbox: sandbox.ID}))
	defer events.Close()
	for range 2 {
		got(got(sandbox.Pause(s.ctx, ramet.PauseOptions{})).Resume(s.ctx, ramet.ResumeOptions{}))
	}
	s.say(each(make([]int, 4), func(int) any { return got(events.Next()).Type })...)
	done(sandbox.Delete(s.ctx))
	s.say(s.running())
}

func (s *scenario) cutting() {
	sandbox := s.create(ramet.CreateOptions{History: &ramet.History{}})
	far := ramet.NewClient(ramet.Config{URL: s.env["PROXY"] + "/cutting", APIKey: s.env["RAMET_API_KEY"], RetryFor: 100 * time.Millisecond})
	defer far.Close()
	cut := far.Sandbox(sandbox.ID)
	cell := ramet.Cell{Code: "open('ran', 'w').close(); print(1, flush=True); import time; time.sleep(600)", Stdout: onText(func(string) { got(sandbox.Rewind(s.ctx, 0)) })}
	s.say(refusalOf(cut.RunCell(s.ctx, cell)).Code, s.run(sandbox, "test -e ran").ExitCode == 0)
	events := got(far.FollowEvents(s.ctx, ramet.EventFilter{Types: []string{"snapshot.deleted"}, Sandbox: sandbox.ID}))
	defer events.Close()
	s.say(each([]error{errorOf(cut.RunCode(s.ctx, "1")), errorOf(cut.Run(s.ctx, "true")), errorOf(events.Next())}, func(err error) any {
		if errors.As(err, new(*ramet.ConnectionError)) {
			return "connection"
		}
		return err
	})...)
}

func (s *scenario) connections() {
	counted, count := s.through("/counted"), 0
	defer counted.Close()
	for range 5 {
		sandbox := got(counted.Create(s.ctx, ramet.CreateOptions{}))
		count += 1 - s.run(sandbox, "true").ExitCode
		done(sandbox.Close(s.ctx))
	}
	s.say(count)
}

func (s *scenario) restart() {
	sandbox, switcher, printed := s.create(ramet.CreateOptions{}), s.through("/restart"), ""
	defer switcher.Close()
	s.value(sandbox, "x = 41")
	stdout := onText(func(text string) {
		if printed += text; printed == text {
			done(switcher.Health(s.ctx))
			got(sandbox.Files().Write(s.ctx, "go", nil))
		}
	})
	exit := got(sandbox.Stream(s.ctx, ramet.Command{Line: "echo before; until [ -e go ]; do sleep 0.1; done; echo after"}, ramet.Streams{Stdout: stdout}))
	s.say(printed, exit.ExitCode)
	s.say(s.value(sandbox, "x"))
}
