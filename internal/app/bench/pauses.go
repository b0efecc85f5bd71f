package bench

import (
	"bytes"
	"fmt"
	"os"

	ramet "ramet/sdk/go"
)

// measurePauses measures a sandbox's first pause and its later ones, each beside a plain write of as much data.
func measurePauses(r *run) {
	plain := r.series(milliseconds, "pause: a plain write and fsync of all")
	first := r.series(milliseconds, "pause: first, of all")
	plainSmall := r.series(milliseconds, "pause: a plain write and fsync of 1 MiB")
	later := r.series(milliseconds, "pause: 1 MiB dirtied")
	resume := r.series(milliseconds, "resume to first output")
	pauseAndResume := func(series *Series, sandbox *ramet.Sandbox) {
		series.sample(func() error {
			_, err := sandbox.Pause(r.ctx, ramet.PauseOptions{})
			return err
		})
		r.sleep(r.options.Settle / 12)
		resume.sample(func() error { return checkHolder(r, sandbox) })
	}
	for round := range r.scaled(3) {
		writePlainly(plain, 2*r.scaled(256))
		withParent(r, first, 256, func(sandbox *ramet.Sandbox) {
			pauseAndResume(first, sandbox)
			if round > 0 {
				return // One sandbox is enough for the later pauses.
			}
			for range r.scaled(10) {
				writePlainly(plainSmall, 1)
				if err := r.expect(sandbox, askHolder("dirty"), "hf\n"); err != nil {
					later.add(0, err)
				}
				pauseAndResume(later, sandbox)
			}
		})
	}
	r.judgeInR(resume, 0.9)
}

// writePlainly assumes that the server's data is on the disk of /var/tmp.
func writePlainly(series *Series, mib int) {
	file, err := os.CreateTemp("/var/tmp", "ramet-bench-")
	if err != nil {
		series.add(0, fmt.Errorf("a plain write: %w", err))
		return
	}
	defer file.Close()
	data := bytes.Repeat([]byte("p"), mebibyte)
	series.sample(func() error {
		for range mib {
			if _, err := file.Write(data); err != nil {
				return err
			}
		}
		return file.Sync()
	})
	_ = os.Remove(file.Name())
}
