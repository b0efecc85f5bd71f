package test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	ramet "ramet/sdk/go"
)

// The program in testdata/disk runs the same statements in a sandbox and on the host, whose answers are the right ones.

// driver takes Python expressions, and returns their values as JSON.
type driver interface {
	ask(statements ...string) []json.RawMessage
}

// valueOf evaluates one statement, which must not fail.
func valueOf[Value any](t *testing.T, d driver, statement string) (value Value) {
	t.Helper()
	answer := d.ask(statement)[0]
	if err := json.Unmarshal(answer, &value); err != nil {
		t.Fatalf("%s gives %.2000s: %v", statement, answer, err)
	}
	return value
}

func encodeStatements(statements []string) string {
	line, _ := json.Marshal(append([]string{}, statements...)) // Strings always encode.
	return string(line) + "\n"
}

func decodeAnswers(t *testing.T, line string) (answers []json.RawMessage) {
	t.Helper()
	if json.Unmarshal([]byte(line), &answers) != nil {
		t.Fatalf("the driver says %.2000q", line)
	}
	return answers
}

// hostDriver works on a tmpfs in a mount namespace of its own.
type hostDriver struct {
	t       *testing.T
	process *exec.Cmd
	in      io.WriteCloser
	out     *bufio.Reader
}

func startHostDriver(t *testing.T) *hostDriver {
	process := exec.Command("python3", "-BS", testdata+"/disk/driver.py", t.TempDir(), "--fresh")
	process.Stderr = os.Stderr
	in, err := process.StdinPipe()
	must(t, err)
	out, err := process.StdoutPipe()
	must(t, err)
	must(t, process.Start())
	h := &hostDriver{t, process, in, bufio.NewReader(out)}
	t.Cleanup(h.stop)
	return h
}

func (h *hostDriver) stop() {
	if h.process.ProcessState != nil {
		return
	}
	must(h.t, h.in.Close())
	must(h.t, h.process.Wait())
}

func (h *hostDriver) ask(statements ...string) []json.RawMessage {
	h.t.Helper()
	must(h.t, errorOf(io.WriteString(h.in, encodeStatements(statements))))
	line, err := h.out.ReadString('\n')
	must(h.t, err)
	if at := strings.Index(line, "Traceback"); at >= 0 {
		h.t.Fatalf("the driver has a fault: %.2000s", line[at:])
	}
	return decodeAnswers(h.t, line)
}

// diskRoot is the driver's root in a sandbox.
const diskRoot = "/world"

// buildDiskTemplate builds the template "disk". It has the driver, and in diskRoot what some statements make.
func (s *testServer) buildDiskTemplate(statements []string) {
	s.t.Helper()
	dir := s.t.TempDir()
	must(s.t, os.CopyFS(dir, os.DirFS(testdata+"/disk")))
	must(s.t, os.WriteFile(dir+"/statements", []byte(encodeStatements(statements)), 0o644))
	dockerfile := "FROM template:base\nUSER root\nCOPY . /driver\nRUN mkdir /var/lib/docker " + diskRoot + " && python3 -S /driver/driver.py " + diskRoot + " </driver/statements\n"
	must(s.t, os.WriteFile(dir+"/Dockerfile", []byte(dockerfile), 0o644))
	s.script(dir, "ramet template build disk .")
}

// startDriver leaves nothing on the disk, and nothing that a pause would cut off.
func (b *box) startDriver() {
	b.t.Helper()
	b.run("mkfifo /dev/shm/request /dev/shm/answer")
	b.start(ramet.Command{User: "root", Line: "exec 0<>/dev/shm/request 1<>/dev/shm/answer 2>&1; python3 -BS /driver/driver.py " + diskRoot + `; echo "it has ended with $?"; sleep infinity`})
}

func (b *box) ask(statements ...string) []json.RawMessage {
	b.t.Helper()
	return decodeAnswers(b.t, b.feed(sendRequest+"; "+readAnswer, encodeStatements(statements)))
}

// The two halves of ask.
const (
	sendRequest = "cat >/dev/shm/request"
	readAnswer  = "head -n1 /dev/shm/answer"
)

// feed returns the output of a line that is given some input.
func (b *box) feed(line, input string) string {
	b.t.Helper()
	var output strings.Builder
	exit, err := b.step().Stream(bounded(b.t), ramet.Command{Line: line}, ramet.Streams{Stdin: strings.NewReader(input), Stdout: &output})
	must(b.t, err)
	if exit.Outcome != ramet.Exited || exit.ExitCode != 0 {
		b.t.Fatalf("%.2000s: %+v", input, exit)
	}
	return output.String()
}

// fileContent is what a diff compares of a file.
type fileContent struct {
	// Mode has six octal digits, of which the first two are the type.
	Mode     string
	UID, GID uint32
	Size     int64
	Data     string
	Xattrs   string
}

type fileFacts struct {
	fileContent
	Links      int
	XattrBytes int    `json:"xattr_bytes"`
	FirstName  string `json:"first_name"`
	// Mtime is zero unless a statement has set it.
	Mtime int64
}

// diskSurvey has each path below diskRoot, and that itself as "".
type diskSurvey map[string]fileFacts

func surveyOf(t *testing.T, d driver) diskSurvey {
	t.Helper()
	return valueOf[diskSurvey](t, d, "survey.whole_disk()")
}

// differingKeys returns them sorted.
func differingKeys[Value comparable](a, b map[string]Value) (keys []string) {
	all := make(map[string]Value)
	maps.Copy(all, a)
	maps.Copy(all, b)
	for key := range all {
		inA, hasA := a[key]
		inB, hasB := b[key]
		if hasA != hasB || inA != inB {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// sameEntries names the first few entries in which two maps differ.
func sameEntries[Value comparable](t *testing.T, what string, got, want map[string]Value) {
	t.Helper()
	keys := differingKeys(got, want)
	if len(keys) == 0 {
		return
	}
	show := func(entries map[string]Value, key string) string {
		if value, found := entries[key]; found {
			return fmt.Sprintf("%+v", value)
		}
		return "nothing"
	}
	for _, key := range keys[:min(len(keys), 8)] {
		t.Errorf("%q:\ngot  %.500s\nwant %.500s", key, show(got, key), show(want, key))
	}
	t.Fatalf("%s: %d entries differ", what, len(keys))
}
