package sandboxtest

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"ramet/internal/guest"
)

// process runs a line of the fake shell. A line is commands with "; " between them:
//
//	echo WORDS [> FILE]
//	cat FILE [> FILE]
//	head -c BYTES /dev/zero > FILE
//	head -c BYTES /dev/zero >> FILE
//	rm FILE
//	hostname
//	sleep SECONDS
//	true
//	exit CODE
//
// Each means what it means in a real shell, so that a line runs on both back ends.
type process struct {
	guest.Process
	Fingerprint string
	// Script is the commands that have yet to run.
	Script   []string
	WakeAt   time.Time
	LastCode int
	Output   [2]string
}

// runProcesses runs each process until it sleeps or ends. It needs the machine's lock.
func (m *Machine) runProcesses() {
	if m.stopped || m.dead {
		return
	}
	for i := range m.state.Processes {
		m.runProcess(&m.state.Processes[i])
	}
	m.notify()
}

func (m *Machine) runProcess(p *process) {
	for p.Exit == nil {
		if sleep := time.Until(p.WakeAt); sleep > 0 {
			m.wakeAfter(p.ID, sleep)
			return
		}
		m.noteActivity()
		if len(p.Script) == 0 {
			m.endProcess(p, guest.Exit{Outcome: guest.Exited, Code: p.LastCode})
			return
		}
		command := p.Script[0]
		p.Script = p.Script[1:]
		p.LastCode = m.runCommand(p, command)
	}
}

func (m *Machine) wakeAfter(processID string, sleep time.Duration) {
	if earlier := m.alarms[processID]; earlier != nil {
		earlier.Stop()
	}
	m.alarms[processID] = time.AfterFunc(sleep, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.runProcesses()
	})
}

func (m *Machine) endProcess(p *process, exit guest.Exit) {
	exit.EndedAt = time.Now()
	p.Exit = &exit
	if m.starters[p.ID] == 0 {
		m.unseenEnds = append(m.unseenEnds, guest.End{Process: p.Process})
	}
	m.notify()
}

// runCommand returns the command's exit code.
func (m *Machine) runCommand(p *process, command string) int {
	command, target, redirected := strings.Cut(command, " >")
	target, appends := strings.CutPrefix(target, ">")
	target = strings.TrimSpace(target)
	program, arguments, _ := strings.Cut(command, " ")
	var output file
	var err error
	switch program {
	case "true":
	case "echo":
		output = regularFile([]byte(arguments + "\n"))
	case "hostname":
		output = regularFile([]byte(m.state.Identity.Hostname + "\n"))
	case "cat":
		output, err = m.state.lookup(arguments)
	case "head":
		output = regularFile(nil)
		_, err = fmt.Sscanf(arguments, "-c %d /dev/zero", &output.Size)
	case "rm":
		_, err = m.state.lookup(arguments)
		m.state.remove(arguments)
	case "sleep":
		var sleep time.Duration
		sleep, err = time.ParseDuration(arguments + "s")
		p.WakeAt = time.Now().Add(sleep)
	case "exit":
		p.Script = nil
		code, _ := strconv.Atoi(arguments) // Without a number it is zero.
		return code
	default:
		p.Output[guest.Stderr] += program + ": command not found\n"
		return 127
	}
	switch {
	case err != nil:
	case appends:
		err = m.state.appendZeros(target, output.Size)
	case redirected:
		err = m.writeFile(target, output)
	}
	if err != nil {
		p.Output[guest.Stderr] += fmt.Sprintln(program+":", err)
		return 1
	}
	if !redirected {
		p.Output[guest.Stdout] += string(output.content())
	}
	return 0
}

func (s *state) process(id string) *process {
	i := slices.IndexFunc(s.Processes, func(p process) bool { return p.ID == id })
	if i < 0 {
		return nil
	}
	return &s.Processes[i]
}

func (s *state) hasRunningProcess() bool {
	return slices.ContainsFunc(s.Processes, func(p process) bool { return p.Exit == nil })
}
