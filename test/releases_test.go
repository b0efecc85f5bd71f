package test

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	ramet "ramet/sdk/go"
)

// Each release leaves a folder in testdata/releases, which TestRecordRelease writes.
func eachRelease(t *testing.T, test func(t *testing.T, dir string)) {
	recorded := glob(testdata + "/releases/*/data.tar.gz")
	equal(t, len(recorded) > 0, true)
	for _, data := range recorded {
		t.Run(filepath.Base(filepath.Dir(data)), func(t *testing.T) { test(t, filepath.Dir(data)) })
	}
}

const releaseSecret = "encrypts the secrets of the recorded releases"

// commandsAndFlags lists them from the CLI's help, one to a line.
func commandsAndFlags(t *testing.T, command ...string) (lines []string) {
	help, err := exec.Command(binary, append(command, "--help")...).Output()
	must(t, err)
	name := strings.Join(append([]string{"ramet"}, command...), " ")
	own, _, _ := strings.Cut(string(help), "\nGlobal Flags:")
	_, usage, _ := strings.Cut(own, "Usage:")
	listed, flags, _ := strings.Cut(usage, "\nFlags:")
	for _, flag := range regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[a-z0-9-]+)`).FindAllStringSubmatch(flags, -1) {
		lines = append(lines, name+" "+flag[2], strings.TrimSpace(name+" "+flag[1]))
	}
	for _, below := range regexp.MustCompile(`(?m)^  ([a-z][a-z0-9-]*) +[A-Z]`).FindAllStringSubmatch(listed, -1) {
		if below[1] != "ramet" && below[1] != "help" {
			lines = append(lines, commandsAndFlags(t, append(slices.Clip(command), below[1])...)...)
		}
	}
	lines = slices.DeleteFunc(append(lines, name), func(line string) bool { return strings.HasSuffix(line, " -h") || strings.HasSuffix(line, " --help") })
	slices.Sort(lines)
	return slices.Compact(lines)
}

func TestProgramsOfEachReleaseKeepWorking(t *testing.T) {
	breaks := func(released, current string) (string, error) {
		output, err := exec.Command(tools+"/oasdiff", "breaking", "--fail-on", "WARN", released, current).CombinedOutput()
		return string(output), err
	}
	broken := t.TempDir() + "/openapi.json"
	must(t, os.WriteFile(broken, []byte(strings.ReplaceAll(textOf(t, "../docs/openapi.json"), `/fork"`, `/clone"`)), 0o600))
	present := commandsAndFlags(t)
	eachRelease(t, func(t *testing.T, dir string) {
		if output, err := breaks(dir+"/openapi.json", "../docs/openapi.json"); err != nil {
			t.Errorf("%v: %s", err, output)
		}
		output, _ := breaks(dir+"/openapi.json", broken)
		contains(t, output, "api-path-removed")
		for line := range strings.Lines(textOf(t, dir+"/commands.txt")) {
			if !slices.Contains(present, strings.TrimSpace(line)) {
				t.Errorf("this is gone: %s", line)
			}
		}
	})
}

// startOnRelease starts the server on a release's data, and takes the key of the project that owns it.
func (s *testServer) startOnRelease(dir string, flags ...string) {
	s.script(s.dataDir, "tar xzf "+dir+"/data.tar.gz")
	s.env = []string{"RAMET_SECRETS_KEY=" + releaseSecret}
	s.startProcess(flags...)
	team := s.clientWith(strings.TrimSpace(textOf(s.t, dir+"/key.txt")))
	s.Close()
	s.Client = team
}

// resumeReleasedPause checks that the programs in a release's pause go on, in a fork too.
func (s *testServer) resumeReleasedPause() {
	t := s.t
	ctx := bounded(t)
	paused := s.Sandbox("paused")
	_, err := paused.Resume(ctx, ramet.ResumeOptions{})
	if ramet.Is(err, ramet.BadSnapshot) && strings.Contains(err.Error(), "CPU features") {
		t.Logf("only its files can be checked on this host: %v", err)
		must(t, errorOf(paused.Resume(ctx, ramet.ResumeOptions{FilesOnly: true})))
		return
	}
	must(t, err)
	child := (&box{t: t, server: s, sandbox: paused}).fork(1)[0]
	processes, err := child.sandbox.Processes(ctx)
	must(t, err)
	must(t, processes[0].Write(ctx, []byte("c")))
	child.awaitOutput(processes[0].ID, "aababc")
}

// A release's runtime may know no maps, and an image that comes from an object store has only those.
func TestPauseOfEachReleaseResumesOnAFetchedImage(t *testing.T) {
	onlyOnGVisor(t, "recorded release")
	eachRelease(t, func(t *testing.T, dir string) {
		s := newTestServer(t)
		flags := []string{"--image-store", t.TempDir()}
		s.script(s.dataDir, testdata+"/releases/runtime.sh "+dir+" "+s.dataDir)
		s.startOnRelease(dir, flags...)
		program := textOf(t, glob(s.dataDir + "/images/*.data")[0])
		s.awaitStored(1)
		s.stopNow()
		s.loseImages()
		s.startProcess(flags...)
		s.resumeReleasedPause()
		content, err := s.Sandbox("paused").Files().Read(bounded(t), "/remember")
		must(t, err)
		equal(t, string(content), program[:len(content)])
	})
}

func TestDataOfEachReleaseOpens(t *testing.T) {
	onlyOnGVisor(t, "recorded release")
	eachRelease(t, func(t *testing.T, dir string) {
		s, ctx := newTestServer(t), bounded(t)
		s.script(s.dataDir, testdata+"/releases/runtime.sh "+dir+" "+s.dataDir)
		s.startOnRelease(dir)
		team := s.Client
		read := func(files ramet.Files, path string) string {
			content, err := files.Read(ctx, path)
			must(t, err)
			return string(content)
		}
		paused, err := team.Get(ctx, "paused")
		must(t, err)
		equal(t, []any{paused.State, paused.Persistent, paused.Labels}, []any{ramet.Paused, true, map[string]string{"made": "then"}})
		s.resumeReleasedPause()
		equal(t, []string{read(paused.Files(), "/log"), read(paused.Files(), "/shared/note")}, []string{"ab", "in a volume"})
		fromSnapshot, err := team.Create(ctx, ramet.CreateOptions{Snapshot: "earlier", FilesOnly: true})
		must(t, err)
		equal(t, read(fromSnapshot.Files(), "/log"), "a")
		fromTemplate, err := team.Create(ctx, ramet.CreateOptions{Template: "tiny"})
		must(t, err)
		equal(t, read(fromTemplate.Files(), "/remember")[:4], "\x7fELF")
		must(t, errorOf(team.Build(ctx, "next", ramet.BuildOptions{Dockerfile: "FROM template:tiny\nCOPY --from=template:tiny /remember /again"})))
		onTop := s.box(ramet.CreateOptions{Template: "next"}).sandbox.Files()
		program := read(fromTemplate.Files(), "/remember")
		equal(t, []string{read(onTop, "/remember"), read(onTop, "/again")}, []string{program, program})
		artifacts, err := team.Artifacts(ctx, "")
		must(t, err)
		saved, err := team.OpenArtifact(ctx, artifacts[0].ID)
		must(t, err)
		content, err := io.ReadAll(saved)
		equal(t, []any{string(content), err, saved.Close()}, []any{"a", nil, nil})
		secrets, err := team.Secrets(ctx)
		must(t, err)
		equal(t, secrets[0].Name+" "+secrets[0].Hosts[0], "TOKEN ok.test:443")
	})
}
