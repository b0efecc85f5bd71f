package bench

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
)

// shellLoop takes a line, and runs it when a newline follows. It confirms the line with an empty response, and reports the end with
// the exit status and the output. Lines and responses end with a zero byte.
const shellLoop = `
while IFS= read -r -d '' line; do
  printf '\0'
  read -r
  (set -eo pipefail; eval "$line") </dev/null >/tmp/output 2>&1
  printf '%d %s\0' $? "$(</tmp/output)"
done`

// A shell is a bash that stays in a machine and runs lines on request. So a sample leaves out the start of a command,
// which differs between the sides, and several machines can begin at the same moment.
type shell struct {
	machine   machine
	requests  io.WriteCloser
	responses *bufio.Reader
	ended     chan struct{}
}

// startShell takes over the machine, which close deletes.
func startShell(ctx context.Context, m machine) *shell {
	stdin, requests := io.Pipe()
	responses, stdout := io.Pipe()
	s := &shell{machine: m, requests: requests, responses: bufio.NewReader(responses), ended: make(chan struct{})}
	go func() {
		defer close(s.ended)
		err := m.stream(ctx, defaultUser, []string{"bash", "-c", shellLoop}, stdin, stdout)
		err = errors.Join(errors.New("the shell has ended"), err)
		stdin.CloseWithError(err)
		stdout.CloseWithError(err)
	}()
	return s
}

func (s *shell) exchange(request string) (response string, err error) {
	if _, err := io.WriteString(s.requests, request); err != nil {
		return "", err
	}
	response, err = s.responses.ReadString(0)
	return strings.TrimSuffix(response, "\x00"), err
}

// load sends the line that execute will run. It is a step of its own because bash reads a line byte by byte.
func (s *shell) load(line string) error {
	_, err := s.exchange(line + "\x00")
	return err
}

// execute runs the loaded line in the user's home, and fails if any of the line's commands does.
func (s *shell) execute() (output string, err error) {
	response, err := s.exchange("\n")
	if err != nil {
		return "", err
	}
	status, output, _ := strings.Cut(response, " ")
	if status != "0" {
		return "", fmt.Errorf("a line ended with status %s: %s", status, endOf(output))
	}
	return output, nil
}

// do runs a line that is not timed.
func (s *shell) do(line string) error {
	if line == "" {
		return nil
	}
	if err := s.load(line); err != nil {
		return err
	}
	_, err := s.execute()
	return err
}

func (s *shell) close() error {
	_ = s.requests.Close() // Closing a pipe cannot fail.
	err := s.machine.delete()
	<-s.ended
	return err
}

// cost is what some work took.
type cost struct{ wall, cpu time.Duration }

// timeLine runs a line in all shells at once, until the last is done. Each must print want.
func timeLine(shells []*shell, line, want string) (cost, error) {
	for _, s := range shells {
		if err := s.load(line); err != nil {
			return cost{}, err
		}
	}
	cpuBefore := cpuTimeOfAll(shells)
	began := time.Now()
	err := checkAll(shells, func(s *shell) error {
		output, err := s.execute()
		if err == nil && !strings.Contains(output, want) {
			return fmt.Errorf("the output lacks %q: %s", want, endOf(output))
		}
		return err
	})
	wall := time.Since(began)
	return cost{wall: wall, cpu: cpuTimeOfAll(shells) - cpuBefore}, err
}

func cpuTimeOfAll(shells []*shell) (total time.Duration) {
	for _, s := range shells {
		total += s.machine.cpuTime()
	}
	return total
}
