package bench

import (
	"fmt"

	ramet "ramet/sdk/go"
)

// measureCode measures a cell in a warm interpreter, and the time from a create to a first result.
func measureCode(r *run) {
	const interpreter = "code-interpreter"
	for _, template := range []string{"base", interpreter} {
		series := r.series(milliseconds, "code: 1+1 in %s, warm", template)
		r.with(series, ramet.CreateOptions{Template: template}, func(sandbox *ramet.Sandbox) {
			if err := expectValue(r, sandbox, "0", "0"); err != nil {
				series.add(0, err)
			}
			for range r.scaled(200) {
				series.sample(func() error { return expectValue(r, sandbox, "1+1", "2") })
			}
		})
	}

	first := r.series(milliseconds, "code: create, and a first pandas result")
	usePandas := func(sandbox *ramet.Sandbox) error {
		return expectValue(r, sandbox, "import pandas as pd\nint(pd.DataFrame({'a': [1, 2, 3]}).a.sum())", "6")
	}
	r.sleep(r.options.Settle)
	for range r.scaled(20) {
		made := r.sampleFirstUse(first, ramet.CreateOptions{Template: interpreter}, usePandas)
		r.removeAll(made)
	}
}

func expectValue(r *run, sandbox *ramet.Sandbox, code, want string) error {
	execution, err := sandbox.RunCode(r.ctx, code)
	if err != nil {
		return err
	}
	if execution.Text() != want {
		return fmt.Errorf("%q gave %+v", code, execution)
	}
	return nil
}
