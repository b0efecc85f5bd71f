package bench

import (
	"fmt"

	ramet "ramet/sdk/go"
)

// measureLongLife compares the steps up to an old sandbox's 20,000th with those up to a young one's 100th. Each leaves a file.
func measureLongLife(r *run) {
	window := r.scaled(50)
	old := max(window, r.scaled(20000))
	young := max(window, r.scaled(100))
	options := ramet.CreateOptions{History: &ramet.History{}}
	withPair(r, "long life", fmt.Sprint("up to step ", old), fmt.Sprint("up to step ", young), options, func(p *pair) error {
		ages := make(map[*side]int)
		next := func(s *side, _ int) edit {
			ages[s]++
			return edit{fmt.Sprint("file-", ages[s]), fmt.Sprint("step ", ages[s])}
		}
		ends := map[*side]int{p.subject: old, p.control: young}
		err := p.both(func(s *side) error {
			for ages[s] < ends[s]-window {
				if err := apply(r, s.Sandbox, next(s, 0)); err != nil {
					return fmt.Errorf("step %d: %w", ages[s], err)
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
		if err := p.awaitStored(); err != nil {
			return err
		}
		r.sleep(r.options.Settle)
		if err := p.steps("a command that leaves a file", window, next); err != nil {
			return err
		}
		if err := p.states(r.scaled(10), func(s *side) error { return apply(r, s.Sandbox, next(s, 0)) }); err != nil {
			return err
		}
		return p.both(func(s *side) error { return r.probe(s.Sandbox, allFilesLeft(ages[s])) })
	})
}

func allFilesLeft(count int) probe {
	const line = `for ((i = 1; i <= %d; i++)); do read -r text <file-$i && [ "$text" = "step $i" ] || exit 1; done; echo whole`
	return probe{fmt.Sprintf(line, count), "whole\n"}
}
