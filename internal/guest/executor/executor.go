// Package executor carries out one operation of a template's build: a command with its mounts, or some actions on files.
//
// It is a program of its own, which runs as root in the step's sandbox. Each file system that the operation names is a
// directory there, so the sandbox's own files, such as its /etc/hosts, never get into a layer. Like the guest agent, it is
// trusted with nothing. The server alone decides which directories' changes it keeps.
//
// command.go prepares a command and waits for it, and container.go is the process that becomes that command.
// actions.go and copy.go act on files, with the packages that BuildKit uses.
package executor

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"ramet/internal/guest/executor/plan"
	"ramet/internal/sys/errdefs"
)

// Main returns the program's exit code, which is the command's if there is one.
func Main() int {
	code, err := run()
	if err == nil {
		return code
	}
	encoded, _ := json.Marshal(classify(err)) // Strings always encode.
	fmt.Printf("%s%s", plan.FailureMark, encoded)
	return plan.FailureCode
}

func run() (code int, _ error) {
	if len(os.Args) > 1 && os.Args[1] == containerArgument {
		return 0, becomeCommand()
	}
	p, err := takePlan()
	if err != nil {
		return 0, err
	}
	if p.Command != nil {
		return runCommand(p.Root, p.Command)
	}
	return 0, applyActions(p.Root, p.Actions)
}

// takePlan removes the plan's file, since the command can see that directory.
func takePlan() (plan.Plan, error) {
	encoded, err := os.ReadFile(plan.File)
	if err != nil {
		return plan.Plan{}, err
	}
	if err := os.Remove(plan.File); err != nil {
		return plan.Plan{}, err
	}
	var p plan.Plan
	err = json.Unmarshal(encoded, &p)
	return p, err
}

// classify blames the Dockerfile for all but a full disk, and names paths as the Dockerfile does.
func classify(err error) *errdefs.Error {
	const maxMessageBytes = 500
	message := plan.WithoutMountDirs(err.Error())
	message = strings.ToValidUTF8(message[:min(len(message), maxMessageBytes)], "")
	if errors.Is(err, unix.ENOSPC) {
		return errdefs.New(errdefs.NoSpace, "%s", message)
	}
	return errdefs.New(errdefs.Invalid, "%s", message)
}
