package backendtest

import (
	"io"
	"strings"
	"testing"

	"ramet/internal/guest"
	"ramet/internal/sys/errdefs"
)

func commandsReportTheirEnd(t *testing.T, h *host) {
	m := h.start(t)

	equal(t, m.exec(t, "hostname; exit 3"), result{Stdout: m.ID() + "\n", Outcome: guest.Exited, Code: 3})
	failed := m.exec(t, "cat missing")
	equal(t, failed.Code, 1)
	equal(t, strings.Contains(failed.Stderr, "missing"), true)

	sleeper := m.background(t, "sleep 1000")
	hasPrograms, err := m.agent.HasPrograms(bounded(t))
	must(t, err)
	equal(t, hasPrograms, true)
	must(t, m.agent.Signal(bounded(t), guest.Signal{ID: sleeper, Name: "SIGKILL"}))
	equal(t, m.await(t, sleeper), result{Outcome: guest.Signaled, Code: 137})

	refused(t, m.agent.Signal(bounded(t), guest.Signal{ID: "pmissing", Name: "SIGKILL"}), errdefs.NotFound)
	_, err = m.agent.Dial(bounded(t), 8000)
	refused(t, err, errdefs.NotFound)
}

func repeatedCommandStartsOnce(t *testing.T, h *host) {
	m := h.start(t)
	m.run(t, "head -c 0 /dev/zero > count")
	command := guest.Command{ID: "prepeated", Fingerprint: "first", Line: "head -c 1 /dev/zero >> count"}

	for range 2 {
		output, err := m.agent.Run(bounded(t), command)
		must(t, err)
		equal(t, readToEnd(t, output), result{Outcome: guest.Exited})
	}

	equal(t, m.run(t, "cat count"), "\x00")
	command.Fingerprint = "second"
	_, err := m.agent.Start(bounded(t), command)
	refused(t, err, errdefs.Conflict)
}

func fileCallsAgreeWithTheShell(t *testing.T, h *host) {
	m := h.start(t)

	written, err := m.agent.Write(bounded(t), guest.FileRequest{Path: "dir/first"}, strings.NewReader("text"))
	must(t, err)
	equal(t, []any{written.Path, written.Type, written.Size}, []any{"/home/user/dir/first", guest.Regular, int64(4)})
	_, err = m.agent.Move(bounded(t), guest.FileRequest{Path: "dir/first", Destination: "second"})
	must(t, err)
	m.run(t, "cat second > third")

	reader, err := m.agent.Read(bounded(t), guest.FileRequest{Path: "third"})
	must(t, err)
	defer reader.Close()
	content, err := io.ReadAll(reader)
	must(t, err)
	equal(t, string(content), "text")

	must(t, m.agent.Remove(bounded(t), guest.FileRequest{Path: "third"}))
	for _, gone := range []string{"dir/first", "third"} {
		_, err = m.agent.Stat(bounded(t), guest.FileRequest{Path: gone})
		refused(t, err, errdefs.NotFound)
	}
}
