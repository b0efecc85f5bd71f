package test

import (
	"io"
	"strings"
	"sync"
	"testing"

	ramet "ramet/sdk/go"
)

func TestHoardedPipesCostOnlyTheirProcess(t *testing.T) {
	inSandbox(t, ramet.CreateOptions{MemoryMiB: 128}, func(t *testing.T, b *box) {
		result := b.exec(ramet.Command{Argv: []string{"python3", "-c", "import os\nwhile True: os.write(os.pipe()[1], bytes(60000))"}})
		equal(t, result.Outcome, ramet.OutOfMemory)
		equal(t, b.run("echo alive"), "alive")
	})
}

const hoardMessages = `
import ctypes, errno, socket, struct
libc = ctypes.CDLL(None, use_errno=True)

def fill_posix():
    for i in range(256):
        queue = libc.mq_open(b"/%d" % i, 0o102, 0o600, struct.pack("8q", 0, 1, 800_000, *[0] * 5))
        if libc.mq_send(queue, bytes(800_000), 800_000, 0):
            return errno.errorcode[ctypes.get_errno()]
        libc.close(queue)

def send_system_v():
    failed = libc.msgsnd(libc.msgget(0, 0o600), struct.pack("qb", 1, 0), 1, 0)
    return errno.errorcode[ctypes.get_errno()] if failed else "ok"

def send_empty_datagram():
    ends = socket.socketpair(type=socket.SOCK_DGRAM)
    return errno.errorcode[ctypes.get_errno()] if libc.send(ends[0].fileno(), b"", 0, 0) else "ok"

print(fill_posix(), send_system_v(), send_empty_datagram())
for i in range(256):
    libc.mq_unlink(b"/%d" % i)
print(send_system_v(), send_empty_datagram())
`

func TestHoardedMessagesAreRefused(t *testing.T) {
	onlyOnGVisor(t, "sentry's heap")
	b := startServer(t).box(ramet.CreateOptions{MemoryMiB: 128})
	result := b.exec(ramet.Command{User: "root", Argv: []string{"python3", "-c", hoardMessages}})
	equal(t, result.Stdout+result.Stderr, "ENOMEM ENOMEM ENOBUFS\nok ok\n")
}

func TestSharedSegmentsTakeHalfAtMost(t *testing.T) {
	inSandbox(t, ramet.CreateOptions{MemoryMiB: 128}, func(t *testing.T, b *box) {
		equal(t, b.run(`python3 -c 'import ctypes; print([ctypes.CDLL(None).shmget(0, 40 << 20, 0o600) >= 0 for _ in "ab"])'`), "[True, False]")
	})
}

func TestSurvivedMemoryKillIsToldButIsNotTheOutcome(t *testing.T) {
	inSandbox(t, ramet.CreateOptions{MemoryMiB: 128}, func(t *testing.T, b *box) {
		result := b.exec(ramet.Command{Line: `python3 -c 'b"x" * (400 << 20)' | cat`})
		equal(t, []any{result.Outcome, result.ExitCode}, []any{ramet.Exited, 0})
		contains(t, result.Detail, "ran out of memory")
	})
}

func TestGatheredOutputIsBoundedPerSandbox(t *testing.T) {
	b := startServer(t).box(usual)
	const requests, each = 5, 15 << 20
	var all sync.WaitGroup
	var answers [requests]map[string]any
	for i := range answers {
		all.Go(func() {
			answers[i] = b.server.httpJSON(200, "POST", "/sandboxes/"+b.sandbox.ID+"/exec",
				`{"command":"yes é | head -c 15M; touch done$$; until set done*; [ $# = 5 ]; do sleep 0.2; done; sleep 1"}`)
		})
	}
	all.Wait()
	total := 0
	for _, answer := range answers {
		stdout := answer["stdout"].(string)
		total += len(stdout)
		equal(t, answer["truncated"], any(len(stdout) < each))
		equal(t, strings.Count(stdout, "é\n") >= len(stdout)/3-1, true)
	}
	if total > 65<<20 || total < 60<<20 {
		t.Fatalf("the answers held %d MiB", total>>20)
	}
}

func TestOutcomeSurvivesMissedOutput(t *testing.T) {
	b := startServer(t).box(usual)
	output, input := io.Pipe()
	go func() {
		// Reading nothing while another reader keeps up gets this one dropped.
		_, _ = output.Read(make([]byte, 1))
		if all, err := b.sandbox.Processes(bounded(t)); err == nil {
			_, _ = all[0].Wait(bounded(t))
		}
		_, _ = io.Copy(io.Discard, output)
	}()
	exit, err := b.sandbox.Stream(bounded(t), ramet.Command{Line: "head -c 60M /dev/zero; exit 7"}, ramet.Streams{Stdout: input})
	must(t, input.Close())
	refused(t, err, ramet.OutputDropped, "no longer kept")
	equal(t, exit.ExitCode, 7)
}
