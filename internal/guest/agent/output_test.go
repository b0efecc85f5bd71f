package agent

import (
	"bytes"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"ramet/internal/guest"
	"ramet/internal/sys/errdefs"
)

func readAll(r *outputReader) (got [2][]byte) {
	for {
		stream, _, data := r.next()
		if data == nil {
			return got
		}
		got[stream] = append(got[stream], data...)
	}
}

// An attached reader misses nothing. A later one gets exactly the rest, or a refusal.
func TestOutputLogAgainstAModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		capacity := rapid.IntRange(1, 100_000).Draw(t, "capacity")
		log := newOutputLog(func() int { return capacity })
		attached, _, _ := log.attach(fromOldest, func(error) { t.Error("a reader that reads was dropped") })
		live := make(chan [2][]byte)
		go func() { live <- readAll(attached) }()
		var model [2][]byte
		for i := range rapid.IntRange(0, 40).Draw(t, "writes") {
			stream, data := rapid.IntRange(0, 1).Draw(t, "stream"), bytes.Repeat([]byte{byte(i), 1, 2}, rapid.IntRange(1, 15_000).Draw(t, "size"))
			log.append(stream, data)
			model[stream] = append(model[stream], data...)
			if kept := log.bytesKept(); kept > max(capacity, 45_000+chunkOverhead) {
				t.Fatalf("%d bytes are kept", kept)
			}
		}
		log.close()
		if got := <-live; !bytes.Equal(got[0], model[0]) || !bytes.Equal(got[1], model[1]) {
			t.Fatal("the attached reader got other bytes")
		}
		from := guest.Offsets{rapid.Int64Range(0, int64(len(model[0]))).Draw(t, "stdout"), rapid.Int64Range(0, int64(len(model[1]))).Draw(t, "stderr")}
		late, _, err := log.attach(from, nil)
		if dropped := from[0] < log.start[0] || from[1] < log.start[1]; dropped != errdefs.Is(err, errdefs.OutputDropped) {
			t.Fatalf("from %v with %v kept: %v", from, log.start, err)
		} else if dropped {
			return
		}
		if got := readAll(late); !bytes.Equal(got[0], model[0][from[0]:]) || !bytes.Equal(got[1], model[1][from[1]:]) {
			t.Fatal("the late reader got other bytes")
		}
	})
}

func TestStalledReaderIsDropped(t *testing.T) {
	for want, another := range map[time.Duration]bool{stallLimit: false, sharedStallLimit: true} {
		synctest.Test(t, func(t *testing.T) {
			log := newOutputLog(func() int { return 1 })
			var cause error
			_, _, _ = log.attach(fromOldest, func(err error) { cause = err })
			if another {
				reader, _, _ := log.attach(fromOldest, nil)
				go readAll(reader)
			}
			start := time.Now()
			log.append(guest.Stdout, []byte("a"))
			log.append(guest.Stderr, []byte("b"))
			log.close()
			if waited := time.Since(start); waited != want || !errdefs.Is(cause, errdefs.OutputDropped) {
				t.Fatalf("dropped after %v with %v", waited, cause)
			}
		})
	}
}

func FuzzAccounts(f *testing.F) {
	f.Add("user:x:1000:1000::/home/user:/bin/bash\r\n#\nbad:x:-1:::::", "sudo:x:27:other,user", "user:sudo")
	f.Fuzz(func(t *testing.T, passwd, group, spec string) {
		files := accountFiles{users: parseTable(passwd, 7), groups: parseTable(group, 4)}
		found, err := files.lookup(spec)
		if err != nil && !strings.HasPrefix(err.Error(), "user: ") || err == nil && (found.home == "" || found.groups[0] != found.gid) {
			t.Fatalf("%+v, %v", found, err)
		}
	})
}
