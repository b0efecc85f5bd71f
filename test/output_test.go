package test

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	ramet "ramet/sdk/go"
)

func randomStream(size int64, seed byte) io.Reader {
	return io.LimitReader(rand.NewChaCha8([32]byte{seed}), size)
}

func randomBytes(size int64, seed byte) []byte {
	data, _ := io.ReadAll(randomStream(size, seed))
	return data
}

func TestOutputIsExact(t *testing.T) {
	inSandboxOnce(t, usual, func(t *testing.T, b *box) {
		result := b.exec(ramet.Command{Line: `printf 'a\n\nb'; printf e >&2`})
		equal(t, []any{result.Stdout, result.Stderr, result.ExitCode}, []any{"a\n\nb", "e", 0})
		data := string(randomBytes(9<<20, 2))
		must(t, errorOf(b.files().Write(bounded(t), "data", []byte(data))))
		result = b.exec(ramet.Command{Line: "cat data >&2 & cat data; wait"})
		equal(t, result.Stdout == data && result.Stderr == data, true)
	})
}

func TestChunksEndOnWholeCharacters(t *testing.T) {
	inSandbox(t, usual, func(t *testing.T, b *box) {
		for line, want := range map[string]string{
			`printf '\360\237'; sleep 0.3; printf '\231\202'`: "🙂",
			`python3 -c 'print("語" * 100000, end="")'`:        strings.Repeat("語", 100_000),
			`printf 'a\360\237'`:                              "a\xf0\x9f",
		} {
			request, _ := json.Marshal(map[string]string{"command": line})
			_, body := b.server.http("POST", "/sandboxes/"+b.step().ID+"/exec/stream", string(request))
			var got string
			for event := range strings.Lines(body) {
				var chunk struct {
					Offset int
					Data   []byte
				}
				must(t, json.Unmarshal([]byte(event), &chunk))
				if len(chunk.Data) > 0 {
					equal(t, chunk.Offset, len(got))
					got += string(chunk.Data)
					equal(t, utf8.Valid(chunk.Data) || got == want, true)
				}
			}
			equal(t, got, want)
		}
	})
}

func TestOutputResumesFromAnOffset(t *testing.T) {
	inSandbox(t, usual, func(t *testing.T, b *box) {
		id := b.start(ramet.Command{Line: "printf 0123456789; printf abcdef >&2; read; printf end", StdinOpen: true})
		b.awaitOutput(id, "9")
		must(t, b.process(id).CloseStdin(bounded(t)))
		var stdout, stderr strings.Builder
		_, err := b.process(id).Output(bounded(t), ramet.OutputOptions{Stdout: &stdout, Stderr: &stderr, Follow: true, From: &ramet.Offsets{Stdout: 7}})
		must(t, err)
		equal(t, stdout.String()+" "+stderr.String(), "789end abcdef")
		refused(t, errorOf(b.process(id).Output(bounded(t), ramet.OutputOptions{From: &ramet.Offsets{Stderr: 7}})), ramet.InvalidArgument, "only 6 bytes")

		id = b.start(ramet.Command{Line: "seq 1000000"})
		eventually(t, "the command ends with nobody reading", func() bool { return b.process(id).Exit != nil })
		refused(t, errorOf(b.process(id).Output(bounded(t), ramet.OutputOptions{From: new(ramet.Offsets)})), ramet.OutputDropped, "no longer kept")
		equal(t, strings.HasSuffix(b.finish(id).Stdout, "\n999999\n1000000\n"), true)
	})
}

func TestStalledReaderIsDroppedAndHoldsUpNobody(t *testing.T) {
	inSandboxOnce(t, usual, func(t *testing.T, b *box) {
		id := b.start(ramet.Command{Line: "read; seq 6000000", StdinOpen: true})
		process := b.process(id)
		stalledOutput, stalledInput := io.Pipe()
		stalled := make(chan error)
		go func() {
			stalled <- errorOf(process.Output(bounded(t), ramet.OutputOptions{Stdout: stalledInput, Follow: true}))
		}()
		liveOutput, liveInput := io.Pipe()
		go func() {
			liveInput.CloseWithError(errorOf(process.Output(bounded(t), ramet.OutputOptions{Stdout: liveInput, Follow: true})))
		}()
		must(t, process.CloseStdin(bounded(t)))
		last := 0
		lines := bufio.NewScanner(liveOutput)
		lines.Scan() // The first line may be cut, if this reader came late.
		for lines.Scan() {
			n, _ := strconv.Atoi(lines.Text())
			if last != 0 && n != last+1 {
				t.Fatalf("line %d follows %d", n, last)
			}
			last = n
		}
		must(t, lines.Err())
		equal(t, last, 6000000)
		go func() { _, _ = io.Copy(io.Discard, stalledOutput) }()
		refused(t, <-stalled, ramet.OutputDropped, "no longer kept")
		must(t, stalledInput.Close())
		if kib, _ := strconv.Atoi(b.run(`awk '/AnonPages/ {print $2}' /proc/meminfo`)); kib == 0 || kib > 40<<10 {
			t.Fatalf("the sandbox holds %d KiB after 45 MiB of output", kib)
		}
	})
}

type cancelOnWrite context.CancelFunc

func (c cancelOnWrite) Write(p []byte) (int, error) {
	c()
	return len(p), nil
}

func TestDisconnectKillsNothing(t *testing.T) {
	inSandbox(t, usual, func(t *testing.T, b *box) {
		ctx, cancel := context.WithCancel(bounded(t))
		var id string
		_, err := b.step().Stream(ctx, ramet.Command{Line: "echo first; until [ -e go ]; do sleep 0.05; done; echo second"},
			ramet.Streams{Stdout: cancelOnWrite(cancel), Started: func(p *ramet.Process) { id = p.ID }})
		equal(t, err, context.Canceled)
		b.run("touch go")
		equal(t, b.finish(id).Stdout, "first\nsecond\n")
	})
}
