package sandbox

import (
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"pgregory.net/rapid"

	"ramet/internal/guest/client"
	"ramet/internal/sys/errdefs"
)

var idleHost = load{memoryLeft: 1 << 40, diskLeft: 1 << 40}

func TestQueueTakesProjectsInTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := &admission{limits: Limits{MaxSandboxes: 1, QueueTimeout: time.Hour}, load: idleHost}
		a.adopt(Resources{})
		admitted := make(chan string)
		for _, name := range []string{"a1", "a2", "a3", "b1", "c1", "b2"} {
			go func() {
				if a.admit(t.Context(), name[:1], Resources{}) == nil {
					admitted <- name
				}
			}()
			synctest.Wait()
		}
		var order []string
		for range 6 {
			a.release(Resources{})
			order = append(order, <-admitted)
		}
		if want := []string{"a1", "b1", "c1", "a2", "b2", "a3"}; !slices.Equal(order, want) {
			t.Fatal(order)
		}
	})
}

func TestLargeRequestIsOvertakenOnlySoOften(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := &admission{limits: Limits{CPUs: 2, CPUOvercommit: 2, MaxSandboxes: 9, QueueTimeout: time.Hour}, load: idleHost}
		a.adopt(Resources{CPUs: 1})
		large, giveUp := context.WithCancel(t.Context())
		go func() { _ = a.admit(large, "a", Resources{CPUs: 4}) }()
		synctest.Wait()
		time.AfterFunc(time.Minute, giveUp)
		start := time.Now()
		for range maxOvertaken {
			if err := a.admit(t.Context(), "b", Resources{CPUs: 1}); err != nil || time.Since(start) != 0 {
				t.Fatal(err, time.Since(start))
			}
			a.release(Resources{CPUs: 1})
		}
		if err := a.admit(t.Context(), "b", Resources{CPUs: 1}); err != nil || time.Since(start) != time.Minute {
			t.Fatal(err, time.Since(start))
		}
	})
}

func TestRefusalNamesTheObstacle(t *testing.T) {
	for want, measured := range map[string]load{"memory": {}, "disk": {memoryLeft: 1 << 40}, "CPUs": {memoryLeft: 1 << 40, diskLeft: 1 << 40, cpuOverloaded: true}} {
		synctest.Test(t, func(t *testing.T) {
			a := &admission{limits: Limits{MaxSandboxes: 1, QueueTimeout: time.Minute}, load: measured}
			if err := a.admit(t.Context(), "a", Resources{}); !errdefs.Is(err, errdefs.Unavailable) || !strings.Contains(err.Error(), want) || a.waiting() > 0 {
				t.Fatal(err)
			}
			time.AfterFunc(time.Second, func() { a.setLoad(idleHost) })
			if err := a.admit(t.Context(), "a", Resources{}); err != nil {
				t.Fatal(err)
			}
		})
	}
}

func TestRejoiningChangesNoByte(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.OneOf(rapid.String(), rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) })).Draw(t, "text")
		output, got := &Output{WholeCharacters: true}, ""
		for offset := 0; offset < len(text); {
			end := rapid.IntRange(offset+1, min(offset+5, len(text))).Draw(t, "cut")
			chunk := output.rejoin(client.Chunk{Offset: int64(offset), Data: []byte(text[offset:end])})
			if chunk.Offset != int64(len(got)) || (utf8.ValidString(text) && !utf8.Valid(chunk.Data)) {
				t.Fatalf("%q at %d", chunk.Data, chunk.Offset)
			}
			got, offset = got+string(chunk.Data), end
		}
		if held := string(output.heldBack[0].Data); got+held != text || len(held) >= utf8.UTFMax {
			t.Fatalf("%q and %q", got, held)
		}
	})
}
