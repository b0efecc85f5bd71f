package bench

import (
	_ "embed" // for the program
	"encoding/json"
	"errors"
	"fmt"

	ramet "ramet/sdk/go"
)

//go:embed saves.py
var savesProgram string

// secondsWithOneSave is long enough for a server with default settings to make a background save, and to store it.
const secondsWithOneSave = 52

// writerTimes are the series of one side of the scenario saves.
type writerTimes struct {
	persistent    bool
	mean, longest *Series
}

// measureSaves runs the same writer in a persistent sandbox and in another, in turns.
// Each sample has its sandbox's first save, which stores all of its memory and so is the dearest.
func measureSaves(r *run) {
	const name = "a writer of 64 MiB a minute"
	side := func(kind string) writerTimes {
		return writerTimes{
			mean:    r.series(milliseconds, "%s, %s: a round of its work", name, kind),
			longest: r.series(milliseconds, "%s, %s: the longest round", name, kind),
		}
	}
	saved := side("persistent")
	saved.persistent = true
	unsaved := side("not persistent")
	for range r.scaled(3) {
		for _, times := range []writerTimes{saved, unsaved} {
			if err := sampleWriter(r, times); err != nil {
				r.fail(name, err)
				return
			}
			r.sleep(r.options.Settle)
		}
	}
	r.contrast(name+": persistent against not", saved.mean, unsaved.mean)
}

func sampleWriter(r *run, times writerTimes) error {
	sandbox, err := r.create(r.client, ramet.CreateOptions{Persistent: times.persistent, TTL: longTTL})
	if err != nil {
		return err
	}
	defer r.discard(sandbox)
	seconds := min(r.scaled(secondsWithOneSave), secondsWithOneSave)
	stdout, err := r.output(sandbox, "python3", "-c", savesProgram, fmt.Sprint(seconds))
	if err != nil {
		return err
	}
	var rounds struct{ Mean, Longest float64 }
	if err := json.Unmarshal([]byte(stdout), &rounds); err != nil {
		return err
	}
	after, err := r.client.Get(r.ctx, sandbox.ID)
	if err != nil {
		return err
	}
	if times.persistent && seconds == secondsWithOneSave && after.SavedAt.IsZero() {
		return errors.New("the persistent sandbox was not saved meanwhile")
	}
	times.mean.add(rounds.Mean, nil)
	times.longest.add(rounds.Longest, nil)
	return nil
}
