package bench

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"strconv"
)

//go:embed e2b.cjs
var e2bCycles string

// measureE2B measures through E2B's own JavaScript client.
func measureE2B(r *run) {
	const name = "E2B's JavaScript client"
	if r.options.E2B == "" {
		r.notMeasured(name, "--e2b names no directory with its package")
		return
	}
	node := exec.CommandContext(r.ctx, "node", "--eval", e2bCycles, strconv.Itoa(r.scaled(30)))
	node.Dir = r.options.E2B
	node.Stderr = os.Stderr
	node.Env = os.Environ()
	for variable, value := range r.options.E2BVariables {
		node.Env = append(node.Env, variable+"="+value)
	}
	output, err := node.Output()
	if err != nil {
		r.notMeasured(name, err)
		return
	}
	series := r.series(milliseconds, "%s: whole cycle", name)
	for line := range bytes.Lines(output) {
		var sample struct {
			MS    float64
			Error string
		}
		err := json.Unmarshal(line, &sample)
		if sample.Error != "" {
			err = errors.New(sample.Error)
		}
		series.add(sample.MS, err)
	}
}
