package test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	ramet "ramet/sdk/go"
)

// These tests run the program in testdata/addressspace, which checks Linux's rules for address spaces from inside.

// racingCases are the prefixes of the program's cases that neither sleep nor exhaust anything.
var racingCases = []string{"revoke", "fresh", "fork", "exec", "model", "file"}

// checkerPath is where a sandbox has the program.
const checkerPath = "/tmp/addressspace"

func buildChecker(t *testing.T) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "addressspace")
	flags := []string{"-O1", "-Wall", "-static", "-pthread", "-Wl,-e,entry", "-s", "-o", program}
	output, err := exec.Command("gcc", append(flags, glob(testdata+"/addressspace/*.c")...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("gcc: %v\n%s", err, output)
	}
	return program
}

func (s *testServer) boxWithChecker(program string, options ramet.CreateOptions) *box {
	s.t.Helper()
	file, err := os.Open(program)
	must(s.t, err)
	defer file.Close()
	b := s.box(options)
	must(s.t, errorOf(b.files().Upload(bounded(s.t), checkerPath, file, 0o755)))
	return b
}

func checkerArguments(rounds int, cases ...string) []string {
	return append([]string{"-s", fmt.Sprint(seed()), "-r", itoa(rounds)}, cases...)
}

func checkerCommand(rounds int, cases ...string) ramet.Command {
	return ramet.Command{Argv: append([]string{checkerPath}, checkerArguments(rounds, cases...)...)}
}

func expectCasesPassed(t *testing.T, result ramet.Result) {
	t.Helper()
	// A child's failure is on the standard error even if its parent did not wait for it.
	if result.ExitCode != 0 || result.Stderr != "" {
		t.Fatalf("the checker ended with %+v:\n%s", result.Exit, result.Stderr)
	}
	contains(t, result.Stdout, "ok ")
}

// check runs some cases, and returns their output.
func (b *box) check(command ramet.Command) string {
	b.t.Helper()
	result := b.exec(command)
	expectCasesPassed(b.t, result)
	return result.Stdout
}

func TestAddressSpace(t *testing.T) {
	program := buildChecker(t)
	s := startServer(t)
	run := func(name string, test func(*testing.T, *testServer, string)) {
		t.Run(name, func(t *testing.T) {
			server := *s
			server.t = t
			defer server.deleteSandboxes()
			test(t, &server, program)
		})
	}
	run("the checker is right about Linux", testCheckerOnTheHost)
	run("races", testRacesAndThenIdleness)
	run("races through saves", testRacesThroughSaves)
	run("files on a volume", testMappingsOfAVolume)
	run("the text of ended forks", testTextOfEndedForks)
	run("limits", testMappingsAtLimits)
	run("freed memory is not saved", testFreedMemoryIsNotSaved)
}

func testCheckerOnTheHost(t *testing.T, _ *testServer, program string) {
	run := func(arguments []string) (string, error) {
		command := exec.CommandContext(bounded(t), program, arguments...)
		command.Dir = t.TempDir()
		output, err := command.CombinedOutput()
		return string(output), err
	}
	output, err := run(checkerArguments(scaled(2, 20), racingCases...))
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}

	// With the step that it checks left out or spoiled, each case fails.
	sabotaged, _ := run(checkerArguments(10, append([]string{"-x"}, racingCases...)...))
	for line := range strings.Lines(output) {
		name := strings.TrimSpace(strings.TrimPrefix(line, "ok "))
		contains(t, sabotaged, "FAIL "+name+",")
	}
}

func testRacesAndThenIdleness(t *testing.T, s *testServer, program string) {
	b := s.boxWithChecker(program, usual)
	before := b.unsavedMemory()
	for _, prefix := range racingCases {
		b.check(checkerCommand(scaled(4, 40), prefix))
	}
	b.check(checkerCommand(scaled(1, 40), "delayed"))
	b.run("python3 -c 'small = [b\"x\" * 2**15 for _ in range(1024)]; large = b\"x\" * 2**25'")
	if onMicroVM { // Its kernel has timers, and keeps freed pages as its cache.
		return
	}

	eventually(t, "freed memory is given back", func() bool { return b.unsavedMemory() < before+8<<20 })
	eventually(t, "no thread of the sandbox runs", func() bool {
		before := b.schedulerCounts()
		time.Sleep(time.Duration(scaled(300, 2000)) * time.Millisecond)
		return slices.Equal(b.schedulerCounts(), before)
	})
}

// unsavedMemory returns the bytes in the memory files that the sandbox's host processes can still write to.
func (b *box) unsavedMemory() (total int64) {
	var seen []os.FileInfo
	for _, process := range processesOf(b.server.dataDir, "sandboxes/"+b.sandbox.ID) {
		for _, fd := range glob(process + "/fd/*") {
			target, _ := os.Readlink(fd)
			if !strings.HasPrefix(target, "/memfd:") || isSealed(fd) {
				continue
			}
			info, err := os.Stat(fd)
			if err != nil || slices.ContainsFunc(seen, func(other os.FileInfo) bool { return os.SameFile(info, other) }) {
				continue
			}
			seen = append(seen, info)
			total += allocatedBytes(info)
		}
	}
	return total
}

// schedulerCounts returns the CPU time and the context switches of each of the sandbox's host threads.
func (b *box) schedulerCounts() (counts []string) {
	b.t.Helper()
	for _, process := range processesOf(b.server.dataDir, "sandboxes/"+b.sandbox.ID) {
		for _, thread := range glob(process + "/task/*") {
			times, _ := os.ReadFile(thread + "/schedstat")
			counts = append(counts, string(times), statusOf(thread, "voluntary_ctxt_switches"), statusOf(thread, "nonvoluntary_ctxt_switches"))
		}
	}
	if len(counts) == 0 {
		b.t.Fatal("the sandbox has no host threads")
	}
	return counts
}

// Each group of cases has a process of its own, so that every save finds all of them at work.
func testRacesThroughSaves(t *testing.T, s *testServer, program string) {
	b := s.boxWithChecker(program, usual)
	var checkers []string
	for _, prefix := range racingCases {
		checkers = append(checkers, b.start(checkerCommand(4, "-u", "stop", prefix)))
	}
	finish := func(b *box) {
		b.run("touch stop")
		for _, checker := range checkers {
			expectCasesPassed(t, b.finish(checker))
		}
		b.remove()
	}
	for round := range scaled(2, 40) {
		for range 2 {
			b.pause()
			b.run("true")
		}
		copies := []*box{b, b.fork(1)[0]}
		// Parent and child take turns to go on, so that both a long life and a long lineage are covered.
		finish(copies[round%2])
		b = copies[1-round%2]
	}
	finish(b)
}

// forksThenProbes has enough forks at once that every stub is left with this Python's libc. Then as many
// new programs read at that address, each in one of those stubs. It prints how the readers have ended.
const forksThenProbes = `
import ctypes, os, subprocess, sys
COUNT = 6
text = ctypes.cast(ctypes.CDLL(None).getpid, ctypes.c_void_p).value
held, release = os.pipe()
for _ in range(COUNT):
    if os.fork() == 0:
        os.close(release)
        os.read(held, 1)
        os._exit(0)
os.close(release)
for _ in range(COUNT):
    os.wait()
probe = [sys.executable, "-S", "-c", f"import ctypes; input(); ctypes.string_at({text}, 1)"]
readers = [subprocess.Popen(probe, stdin=subprocess.PIPE) for _ in range(COUNT)]
for reader in readers:
    reader.communicate(b"go\n")
print({reader.returncode for reader in readers})
`

// The checker cannot test this, because a stub keeps only files of the image.
func testTextOfEndedForks(t *testing.T, s *testServer, _ string) {
	result := s.box(usual).exec(ramet.Command{Argv: []string{"python3", "-c", forksThenProbes}})
	equal(t, result.Stdout+result.Stderr, fmt.Sprintf("{-%d}\n", unix.SIGSEGV))
}

// A volume's files are the host's, so their mappings depend on descriptors that come and go.
func testMappingsOfAVolume(t *testing.T, s *testServer, program string) {
	must(t, errorOf(s.CreateVolume(bounded(t), "mapped", 256)))
	b := s.boxWithChecker(program, ramet.CreateOptions{Mounts: []ramet.Mount{{Volume: "mapped", Path: "/mapped"}}})
	command := checkerCommand(scaled(4, 40), "file", "fresh-disk", "revoke-ftruncate")
	command.Dir = "/mapped"
	b.check(command)
}

func testMappingsAtLimits(t *testing.T, s *testServer, program string) {
	b := s.boxWithChecker(program, ramet.CreateOptions{MemoryMiB: 64, DiskMiB: 16})
	for _, name := range []string{"limit-memory", "limit-disk"} {
		contains(t, b.check(checkerCommand(scaled(1, 20), name)), "met the limit")
	}
	b.check(checkerCommand(1, "fresh"))
	if !soaking { // It takes seconds to make so many mappings.
		return
	}
	b = s.boxWithChecker(program, usual)
	b.check(checkerCommand(1, "limit-mappings", "fresh"))
}

func testFreedMemoryIsNotSaved(t *testing.T, s *testServer, program string) {
	if onMicroVM { // Linux leaves its data in the pages that it frees, and they are saved with the rest.
		return
	}
	b := s.boxWithChecker(program, usual)
	process := b.start(ramet.Command{Argv: []string{checkerPath, "--free-secret"}})
	b.awaitOutput(process, "freed")
	b.pause()

	// These are the keys in secret.c. The kept pattern shows that the search can find one.
	const keptKey, freedKey = 0x35, 0x9c
	if len(filesWithPattern(t, s.dataDir+"/snapshots", keptKey)) == 0 {
		t.Fatal("no file holds the memory that is still in use")
	}
	equal(t, filesWithPattern(t, s.dataDir+"/snapshots", freedKey), nil)
}

func filesWithPattern(t *testing.T, dir string, key byte) (paths []string) {
	t.Helper()
	pattern := make([]byte, 251)
	for i := range pattern {
		pattern[i] = byte(i) ^ key
	}
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		if bytes.Contains(readData(t, path), pattern) {
			paths = append(paths, path)
		}
		return nil
	})
	must(t, err)
	return paths
}

// readData returns a sparse file's contents without its holes.
func readData(t *testing.T, path string) (data []byte) {
	t.Helper()
	file, err := os.Open(path)
	must(t, err)
	defer file.Close()
	for end := int64(0); ; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return data
		}
		must(t, err)
		end, err = file.Seek(start, unix.SEEK_HOLE)
		must(t, err)
		run := make([]byte, end-start)
		must(t, errorOf(file.ReadAt(run, start)))
		data = append(data, run...)
	}
}
