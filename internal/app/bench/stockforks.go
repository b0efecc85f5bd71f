package bench

import (
	"fmt"
	"strconv"

	"ramet/internal/app/bench/stock"
	"ramet/internal/image/builtin"
)

// measureStockForks measures a fork that is made of runsc's checkpoint and restore.
func measureStockForks(r *run) {
	const name = "fork 5: unpatched gVisor"
	if r.options.Runsc == "" || builtin.Base.Cached() == "" {
		r.notMeasured(name, "pass --runsc, on the server's own host")
		return
	}
	series := r.series(milliseconds, name)
	argv := []string{"/bin/sh", "-c", `mkfifo in out; exec python3 -c "$0" "$1"`, holder, strconv.Itoa(r.scaled(256))}
	host, parent, err := stock.Start(r.ctx, r.options.Runsc, builtin.Base.Cached(), argv...)
	if err != nil {
		series.add(0, err)
		return
	}
	defer host.Close() //nolint:errcheck // It is only a temporary directory.
	if err := checkStockHolder(r, parent); err != nil {
		series.add(0, err)
		return
	}
	for range r.scaled(3) {
		var children []*stock.Sandbox
		series.sample(func() (err error) {
			children, err = parent.Fork(r.ctx, 5)
			if err != nil {
				return err
			}
			return checkAll(children, func(child *stock.Sandbox) error { return checkStockHolder(r, child) })
		})
		for _, child := range children {
			_ = child.Delete() // A failure here does not change the measurement.
		}
	}
}

func checkStockHolder(r *run, sandbox *stock.Sandbox) error {
	response, err := sandbox.Run(r.ctx, "until [ -p out ]; do sleep 0.01; done; "+askHolder("check"))
	if err != nil {
		return err
	}
	if response != "hf\n" {
		return fmt.Errorf("a child answered %q", response)
	}
	return nil
}
