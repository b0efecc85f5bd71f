package bench

import (
	"bufio"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	ramet "ramet/sdk/go"
)

var (
	//go:embed sdks.py
	pythonCycles string
	//go:embed sdks.cjs
	nodeCycles string
)

// sdks measures what the other SDKs add to the Go SDK's cycle. They take turns, so that all meet the same noise and a full pool.
func (r *run) sdks() {
	const gap = 50 * time.Millisecond
	type sdk struct {
		cycle        func() (float64, error)
		whole, added *Series
	}
	var others []sdk
	inGo := r.series(milliseconds, "Go SDK: whole cycle")
	for _, each := range []struct {
		name, flag, given, dir string
		argv                   []string
	}{
		{"Python SDK", "--python-sdk", r.options.PythonSDK, "", []string{r.options.PythonSDK, "-c", pythonCycles, "blocking"}},
		{"Python SDK with asyncio", "--python-sdk", r.options.PythonSDK, "", []string{r.options.PythonSDK, "-c", pythonCycles, "asyncio"}},
		{"TypeScript SDK", "--node-sdk", r.options.NodeSDK, r.options.NodeSDK, []string{"node", "--eval", nodeCycles}},
	} {
		if each.given == "" {
			r.notMeasured(each.name, each.flag+" is not given")
		} else if cycle, stop, err := r.startCycler(each.dir, each.argv); err != nil {
			r.notMeasured(each.name, err)
		} else {
			defer stop()
			others = append(others, sdk{cycle, r.series(milliseconds, "%s: whole cycle", each.name), r.series(milliseconds, "%s: more than Go's", each.name)})
		}
	}
	for i := 0; i < r.scaled(200) && r.ctx.Err() == nil; i++ {
		r.pause(gap)
		if inGo.time(r.closedCycle) != nil {
			continue
		}
		for _, other := range others {
			r.pause(gap)
			ms, err := other.cycle()
			other.whole.add(ms, err)
			other.added.add(ms-inGo.Samples[len(inGo.Samples)-1], err)
		}
	}
}

func (r *run) closedCycle() error {
	sandbox, err := r.client.Create(r.ctx, ramet.CreateOptions{})
	if err != nil {
		return err
	}
	return errors.Join(r.ready(sandbox), sandbox.Close(r.ctx))
}

// startCycler starts a program that says when it is ready, and then answers each line with the milliseconds of one cycle.
func (r *run) startCycler(dir string, argv []string) (cycle func() (float64, error), stop func(), err error) {
	program := exec.CommandContext(r.ctx, argv[0], argv[1:]...)
	program.Dir, program.Stderr = dir, os.Stderr
	program.Env = append(os.Environ(), "RAMET_URL="+r.client.Config().URL, "RAMET_API_KEY="+r.client.Config().APIKey)
	input, inputErr := program.StdinPipe()
	output, outputErr := program.StdoutPipe()
	if err := errors.Join(inputErr, outputErr, program.Start()); err != nil {
		return nil, nil, err
	}
	lines := bufio.NewReader(output)
	if _, err := lines.ReadString('\n'); err != nil {
		return nil, nil, fmt.Errorf("it did not start: %w", errors.Join(program.Wait(), err))
	}
	cycle = func() (float64, error) {
		_, _ = fmt.Fprintln(input) // The read fails too.
		line, err := lines.ReadString('\n')
		if err != nil {
			return 0, fmt.Errorf("the program has ended: %w", err)
		}
		return strconv.ParseFloat(strings.TrimSpace(line), 64)
	}
	return cycle, func() { _, _ = input.Close(), program.Wait() }, nil
}
