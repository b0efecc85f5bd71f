package frontend

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"

	"github.com/containerd/platforms"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/flight"
	"ramet/internal/sys/jail"
)

// A helper reads an attempt from its standard input, writes the outcome to its standard output, and ends.
const helperCommand = "internal-dockerfile"

// Limits on the helpers.
const (
	maxHelpers       = 4
	helperMemoryMiB  = 384
	helperCPUSeconds = 10
	maxOutcomeBytes  = 32 << 20
)

// maxUnjailedBytes is the largest Dockerfile that the server parses itself. The time that
// BuildKit's parser takes can grow with the square of a line's length, and nothing can cancel it.
const maxUnjailedBytes = 8 << 10

var errTooMuch = errdefs.Field("dockerfile", "expands to too much: reading it may take %d MiB of memory and %d s, and its steps %d MiB",
	helperMemoryMiB, helperCPUSeconds, maxOutcomeBytes>>20)

// Converter starts the helpers.
type Converter struct {
	place jail.Place
	// turns gives each project one place in the queue for helpers, so that none holds up the others.
	turns   flight.Locks
	helpers *semaphore.Weighted
}

// NewConverter returns a converter whose helpers run in a place.
func NewConverter(place jail.Place) *Converter {
	return &Converter{place: place, helpers: semaphore.NewWeighted(maxHelpers)}
}

// Convert returns the graph of a Dockerfile. It resolves only the images that the target needs.
func (c *Converter) Convert(ctx context.Context, project string, request Request, resolve Resolver) (*Graph, error) {
	return convertInRounds(ctx, request, resolve, func(input attempt) (outcome, error) { return c.askInTurn(ctx, project, input) })
}

// Check finds the faults of a request that show without expanding anything.
func (c *Converter) Check(ctx context.Context, project string, request Request) error {
	if len(request.Dockerfile) <= maxUnjailedBytes {
		return request.check()
	}
	result, err := c.askInTurn(ctx, project, attempt{Request: request, OnlyChecks: true})
	if err != nil {
		return err
	}
	if result.Error != nil {
		return result.Error
	}
	return nil
}

func (c *Converter) askInTurn(ctx context.Context, project string, input attempt) (outcome, error) {
	unlock, err := c.turns.Await(ctx, project)
	if err != nil {
		return outcome{}, err
	}
	defer unlock()
	if c.helpers.Acquire(ctx, 1) != nil {
		return outcome{}, context.Cause(ctx)
	}
	defer c.helpers.Release(1)
	return c.askHelper(ctx, input)
}

func (c *Converter) askHelper(ctx context.Context, input attempt) (outcome, error) {
	process, connection, err := c.startHelper()
	if err != nil {
		return outcome{}, fmt.Errorf("start the front end: %w", err)
	}
	defer connection.Close()
	kill := func() { _ = process.Kill() } // The process has usually ended.
	defer process.Wait()                  //nolint:errcheck // The outcome says all.
	defer kill()
	stop := context.AfterFunc(ctx, kill)
	defer stop()

	_ = json.NewEncoder(connection).Encode(input) // If the helper has stopped reading, its outcome says why.
	var result outcome
	err = json.NewDecoder(io.LimitReader(connection, maxOutcomeBytes)).Decode(&result)
	if ctx.Err() != nil {
		return outcome{}, context.Cause(ctx)
	}
	if err != nil {
		return outcome{}, errTooMuch
	}
	return result, nil
}

func (c *Converter) startHelper() (*os.Process, *os.File, error) {
	// A helper that runs out of memory prints all its stacks, which must not fill the server's log.
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return nil, nil, err
	}
	defer null.Close()
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	ours := os.NewFile(uintptr(ends[0]), "front end")
	theirs := os.NewFile(uintptr(ends[1]), "server")
	defer theirs.Close()
	process, err := c.place.Start(helperCommand, unix.CLONE_NEWNET, theirs.Fd(), theirs.Fd(), null.Fd())
	if err != nil {
		_ = ours.Close()
		return nil, nil, err
	}
	return process, ours, nil
}

// RunIfAsked does not return if this process was started as a helper.
func RunIfAsked() {
	if !jail.StartedAs(helperCommand) {
		return
	}
	_ = json.NewEncoder(os.Stdout).Encode(runHelper()) // The server notices if the outcome is missing.
	unix.Exit(0)
}

func runHelper() outcome {
	platforms.DefaultSpec() // On arm64, the first call reads /proc.
	if err := limitResources(); err != nil {
		return outcome{Error: errdefs.From(err)}
	}
	if err := jail.Enter(jail.FrontendUID, nil); err != nil {
		return outcome{Error: errdefs.From(err)}
	}
	var input attempt
	if err := json.NewDecoder(os.Stdin).Decode(&input); err != nil {
		return outcome{Error: errdefs.From(err)}
	}
	if !input.OnlyChecks {
		return convert(input)
	}
	if err := input.check(); err != nil {
		return outcome{Error: errdefs.From(err)}
	}
	return outcome{}
}

// limitResources counts from the memory that is mapped already, which is vast under the race detector.
func limitResources() error {
	statm, err := os.ReadFile("/proc/self/statm")
	if err != nil {
		return err
	}
	var other, dataPages uint64
	if _, err := fmt.Sscan(string(statm), &other, &other, &other, &other, &other, &dataPages); err != nil {
		return err
	}
	debug.SetMemoryLimit(helperMemoryMiB << 20 / 2)
	dataBytes := dataPages*uint64(os.Getpagesize()) + helperMemoryMiB<<20
	return errors.Join(
		unix.Setrlimit(unix.RLIMIT_DATA, &unix.Rlimit{Cur: dataBytes, Max: dataBytes}),
		unix.Setrlimit(unix.RLIMIT_CPU, &unix.Rlimit{Cur: helperCPUSeconds, Max: helperCPUSeconds}),
	)
}
