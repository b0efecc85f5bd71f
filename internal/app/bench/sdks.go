package bench

import (
	"bufio"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

var (
	//go:embed sdks.py
	pythonCycles string
	//go:embed sdks.cjs
	nodeCycles string
)

// measureSDKs measures what the other SDKs add to the Go SDK's cycle. They take turns, so that all meet the same noise and a full pool.
func measureSDKs(r *run) {
	const gap = 50 * time.Millisecond
	inGo := r.series(milliseconds, "Go SDK: whole cycle")
	var others []*sdkProcess
	for _, program := range sdkPrograms(r) {
		process, err := startSDK(r, program)
		if err != nil {
			r.notMeasured(program.name, err)
			continue
		}
		defer process.stop()
		others = append(others, process)
	}
	for i := 0; i < r.scaled(200) && r.ctx.Err() == nil; i++ {
		r.sleep(gap)
		if err := inGo.time(r.closedCycle); err != nil {
			continue
		}
		for _, other := range others {
			r.sleep(gap)
			ms, err := other.cycle()
			other.whole.add(ms, err)
			other.added.add(ms-inGo.Samples[i], err)
		}
	}
}

// sdkProcess is a running sdkProgram, with its series.
type sdkProcess struct {
	command      *exec.Cmd
	input        io.WriteCloser
	output       *bufio.Reader
	whole, added *Series
}

func startSDK(r *run, program sdkProgram) (*sdkProcess, error) {
	if program.flagValue == "" {
		return nil, errors.New(program.flag + " is not given")
	}
	command := exec.CommandContext(r.ctx, program.argv[0], program.argv[1:]...)
	command.Dir = program.dir
	command.Stderr = os.Stderr
	command.Env = append(os.Environ(), "RAMET_URL="+r.client.Config().URL, "RAMET_API_KEY="+r.client.Config().APIKey)
	input, err := command.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := command.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := command.Start(); err != nil {
		return nil, err
	}
	process := &sdkProcess{command: command, input: input, output: bufio.NewReader(output)}
	if _, err := process.output.ReadString('\n'); err != nil {
		return nil, fmt.Errorf("it did not start: %w", errors.Join(command.Wait(), err))
	}
	process.whole = r.series(milliseconds, "%s: whole cycle", program.name)
	process.added = r.series(milliseconds, "%s: more than Go's", program.name)
	return process, nil
}

func (p *sdkProcess) cycle() (ms float64, err error) {
	_, _ = fmt.Fprintln(p.input) // If this fails, so does the read.
	line, err := p.output.ReadString('\n')
	if err != nil {
		return 0, fmt.Errorf("the program has ended: %w", err)
	}
	return strconv.ParseFloat(strings.TrimSpace(line), 64)
}

func (p *sdkProcess) stop() {
	_ = p.input.Close()
	_ = p.command.Wait() // The samples show a failure.
}

// sdkProgram describes a program that runs cycles through an SDK in another language.
// It prints a line when it is ready, and then answers each line with the milliseconds of one cycle.
type sdkProgram struct {
	name string
	// flag is the one that says where the SDK is, and flagValue is what the user has given for it.
	flag, flagValue string
	dir             string
	argv            []string
}

func sdkPrograms(r *run) []sdkProgram {
	python := r.options.PythonSDK
	node := r.options.NodeSDK
	return []sdkProgram{
		{name: "Python SDK", flag: "--python-sdk", flagValue: python, argv: []string{python, "-c", pythonCycles, "blocking"}},
		{name: "Python SDK with asyncio", flag: "--python-sdk", flagValue: python, argv: []string{python, "-c", pythonCycles, "asyncio"}},
		{name: "TypeScript SDK", flag: "--node-sdk", flagValue: node, dir: node, argv: []string{"node", "--eval", nodeCycles}},
	}
}
