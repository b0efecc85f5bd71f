package bench

import (
	_ "embed" // for the program
	"fmt"
	"strconv"

	ramet "ramet/sdk/go"
)

//go:embed watches.py
var watchesProgram string

// nextSeen prints the watcher's next line. It opens the FIFO for writing too, so as not to wait for a watcher that has died.
const nextSeen = "read -t 300 -r name <>seen; echo $name"

// measureWatches compares two sandboxes with the same directories and the same program, which watches all of them, or one.
func measureWatches(r *run) {
	count := r.scaled(10000)
	options := ramet.CreateOptions{History: &ramet.History{}}
	withPair(r, "inotify", fmt.Sprint(count, " watches"), "one watch", options, func(p *pair) error {
		watched := map[*side]int{p.subject: count, p.control: 1}
		if err := p.both(func(s *side) error { return startWatcher(r, s.Sandbox, count, watched[s]) }); err != nil {
			return err
		}
		if err := p.awaitStored(); err != nil {
			return err
		}
		r.sleep(r.options.Settle)
		err := p.steps("a command that changes one file", r.scaled(100), func(_ *side, round int) edit { return edit{"count", strconv.Itoa(round)} })
		if err != nil {
			return err
		}
		// Each side's oldest watch must still work, in the children and in the parent.
		notices := func(s *side) probe {
			return probe{fmt.Sprintf(": >watched/%d/new; %s", count-watched[s], nextSeen), "new\n"}
		}
		if err := p.forks(notices); err != nil {
			return err
		}
		if err := p.states(r.scaled(3), func(s *side) error { return r.ready(s.Sandbox) }); err != nil {
			return err
		}
		return p.both(func(s *side) error { return r.probe(s.Sandbox, notices(s)) })
	})
}

func startWatcher(r *run, sandbox *ramet.Sandbox, directories, watched int) error {
	if err := r.expect(sandbox, "mkfifo seen", ""); err != nil {
		return err
	}
	_, err := sandbox.Start(r.ctx, ramet.Command{Argv: []string{"python3", "-c", watchesProgram, strconv.Itoa(directories), strconv.Itoa(watched)}})
	if err != nil {
		return err
	}
	return r.expect(sandbox, nextSeen, "ready\n")
}
