package test

import (
	"context"
	"io"
	"strings"
	"testing"
	"time"

	ramet "ramet/sdk/go"
)

// These are things that real scripts do, and that are easy to get wrong.

func TestOutputThroughAChildArrives(t *testing.T) {
	inSandbox(t, usual, func(t *testing.T, b *box) {
		equal(t, b.run("exec > >(tee log) 2>&1; echo hello"), "hello")
	})
}

func TestDaemonStaysReadableAndKillable(t *testing.T) {
	inSandbox(t, usual, func(t *testing.T, b *box) {
		id := b.start(ramet.Command{Line: "mkfifo go; (read <go; echo late; exec sleep 777) &"})
		equal(t, b.finish(id).Stdout, "")
		b.run("echo >go")
		b.awaitOutput(id, "late")
		sandbox := b.step()
		for range 260 { // More than the table keeps of ended commands.
			must(t, errorOf(sandbox.Run(bounded(t), ":")))
		}
		must(t, b.process(id).Signal(bounded(t), "SIGKILL"))
		b.await("! pgrep -x sleep")
	})
}

func TestRootCannotBreakTheAgentByAccident(t *testing.T) {
	inSandbox(t, usual, func(t *testing.T, b *box) {
		b.run(`sudo sh -c 'echo log >/proc/1/fd/1; echo log >/proc/1/fd/2; for s in SEGV BUS FPE ABRT KILL; do kill -s $s 1; done; rm /dev/null'`)
		for range 4 {
			equal(t, b.run("cat; ls /proc/self/fd | wc -l"), "4")
		}
	})
}

func TestTerminalInputEndsInMidLine(t *testing.T) {
	inSandbox(t, usual, func(t *testing.T, b *box) {
		answer := b.server.httpJSON(200, "POST", "/sandboxes/"+b.step().ID+"/exec", `{"command":"wc -c","stdin":"abc","pty":{"columns":80,"rows":24}}`)
		contains(t, answer["stdout"].(string), "3\r\n")
	})
}

func TestAbandonedInputIsNotDeliveredLater(t *testing.T) {
	inSandbox(t, usual, func(t *testing.T, b *box) {
		id := b.start(ramet.Command{Line: "mkfifo go; read <go; tr -d a | wc -c", StdinOpen: true})
		process := b.process(id)
		for _, letter := range []string{"a", "b", "c"} {
			ctx, giveUp := context.WithTimeout(bounded(t), time.Second)
			err := process.Write(ctx, []byte(strings.Repeat(letter, 4<<20)))
			giveUp()
			equal(t, err != nil, true)
		}
		b.run("sleep 1; echo >go; sleep 0.3") // Whatever still waits gets its turn.
		must(t, b.process(id).CloseStdin(bounded(t)))
		equal(t, b.finish(id).Stdout, "0\n")
	})
}

func TestWriteHeedsLinksAndPermissions(t *testing.T) {
	inSandbox(t, usual, func(t *testing.T, b *box) {
		b.run(`echo longer >one; ln one two; ln -s made dangling; mkdir -p far/sub; ln -s far/sub near; sudo install -o user /dev/null /opt/mine`)
		for _, name := range []string{"one", "dangling", "near/../up", "/opt/mine"} {
			must(t, errorOf(b.files().Write(bounded(t), name, []byte("new "))))
		}
		equal(t, b.run("cat two made far/up /opt/mine; stat -c %U /opt/mine"), "new new new new user")
		refused(t, errorOf(b.files().Write(bounded(t), "dir/", nil)), ramet.InvalidArgument, "slash")
		refused(t, errorOf(b.files().Write(bounded(t), "bad\xff", nil)), ramet.InvalidArgument, "UTF-8")
		refused(t, errorOf(b.files().Write(bounded(t), "/opt/new", nil)), ramet.PermissionDenied, "/opt/new")
	})
}

func TestCopyKeepsPrivateFilesPrivate(t *testing.T) {
	inSandbox(t, usual, func(t *testing.T, b *box) {
		b.run("umask 077; mkdir dir; echo secret >key")
		id := b.step().ID
		equal(t, b.server.script(t.TempDir(), "ramet cp "+id+":key . && ramet cp "+id+":dir . && stat -c %a key dir"), "600\n700")
	})
}

func TestKillWorksWhenEveryStreamIsTaken(t *testing.T) {
	inSandbox(t, usual, func(t *testing.T, b *box) {
		id := b.start(ramet.Command{Line: "echo up; sleep 777"})
		b.awaitOutput(id, "up")
		process := b.process(id)
		const streams = 256
		ended := make(chan error)
		for range streams {
			output, input := io.Pipe()
			go func() {
				err := errorOf(process.Output(bounded(t), ramet.OutputOptions{Stdout: input, Follow: true}))
				input.CloseWithError(err)
				ended <- err
			}()
			must(t, errorOf(output.Read(make([]byte, 3))))
		}
		refused(t, errorOf(b.sandbox.Run(bounded(t), ":")), ramet.LimitReached, "256")
		must(t, process.Signal(bounded(t), "SIGKILL"))
		for range streams {
			must(t, <-ended)
		}
	})
}

func TestAnUnknownSystemCallFails(t *testing.T) {
	inSandbox(t, usual, func(t *testing.T, b *box) {
		const call = `import ctypes, errno
libc = ctypes.CDLL(None, use_errno=True)
for number in 1500, 5000: print(libc.syscall(number), errno.errorcode[ctypes.get_errno()], end=" ")`
		equal(t, b.run("python3 -c '"+call+"' | xargs"), "-1 ENOSYS -1 ENOSYS")
	})
}
