package bench

import (
	"errors"
	"fmt"
	"strings"

	ramet "ramet/sdk/go"
)

// measureDiffs compares a sandbox that has written much with a child that has changed little.
func measureDiffs(r *run) {
	mib := r.scaled(500)
	series := r.series(milliseconds, "diff: 10 files changed, of %d MiB written", mib)
	r.with(series, ramet.CreateOptions{}, func(parent *ramet.Sandbox) {
		write := fmt.Sprintf(`for i in {1..%d}; do head -c 1M /dev/zero >data$i; done; for i in {1..10}; do seq 200 >text$i; done`, mib)
		if err := r.expect(parent, write, ""); err != nil {
			series.add(0, err)
			return
		}
		children, err := parent.Fork(r.ctx, ramet.ForkOptions{})
		if err != nil {
			series.add(0, err)
			return
		}
		defer r.removeAll(children)
		r.sleep(r.options.Settle)
		for round := range r.scaled(20) {
			changeErr := r.expect(children[0], fmt.Sprintf("for i in {1..10}; do echo round %d >>text$i; done", round), "")
			series.sample(func() error {
				diffErr := checkDiff(r, parent, children[0], round)
				return errors.Join(changeErr, diffErr)
			})
		}
	})
}

func checkDiff(r *run, parent, child *ramet.Sandbox, round int) error {
	diff, err := r.client.Diff(r.ctx, parent.Now(), child.Now(), ramet.DiffOptions{})
	if err != nil {
		return err
	}
	if len(diff.Changes) != 10 || !strings.Contains(diff.Changes[0].Patch, fmt.Sprintln("+round", round)) {
		return fmt.Errorf("the diff is wrong: %.300s", fmt.Sprint(diff))
	}
	return nil
}
