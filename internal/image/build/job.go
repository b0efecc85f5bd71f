package build

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"sync"
	"time"

	"ramet/internal/guest"
	"ramet/internal/image/imagecache"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// Timeout is the longest that a build may take.
const Timeout = 2 * time.Hour

// Sandboxes is what a build needs for the sandbox in which one step runs.
type Sandboxes interface {
	Create(ctx context.Context, project string, request sandbox.CreateRequest) (sandbox.Record, error)
	WriteFile(ctx context.Context, project, id string, file guest.FileRequest, content io.Reader) error
	// Run waits for a command to end. It passes on the output as it comes, in whole characters.
	Run(ctx context.Context, project, id string, command guest.Command, output func(text string)) (guest.Exit, error)
	OpenFiles(ctx context.Context, project, id string) (Files, error)
	// WriteLayer writes the sandbox's changes to its files as a layer's tar.
	WriteLayer(ctx context.Context, project, id string, w io.Writer) error
	Delete(ctx context.Context, project, id string) error
}

// Files reads the files of a running sandbox.
type Files interface {
	Stat(ctx context.Context, file guest.FileRequest) (guest.FileInfo, error)
	Read(ctx context.Context, file guest.FileRequest) (io.ReadCloser, error)
	// Pack returns a tar of what is in a directory, without owners and set-id bits.
	Pack(ctx context.Context, dir guest.FileRequest) (io.ReadCloser, error)
}

// Job is what all operations of one build share.
type Job struct {
	Project string
	// Pins keeps every layer that the build has used on the disk until the build ends.
	Pins      *imagecache.PinSet
	Sandboxes Sandboxes
	// SpecFor returns the spec of a step's sandbox, with the size and the isolation that the build has asked for.
	SpecFor func(image string, defaults guest.Defaults) sandbox.TemplateSpec
}

// InSandbox gives work a sandbox with a state's files, and deletes the sandbox afterwards.
func (j *Job) InSandbox(ctx context.Context, root State, defaults guest.Defaults, network sandbox.Network, work func(id string) error) error {
	image, err := j.Pins.Assemble(ctx, root)
	if err != nil {
		return err
	}
	return j.InSandboxOf(ctx, j.SpecFor(image, defaults), network, work)
}

// InSandboxOf is InSandbox for a spec that comes from SpecFor.
func (j *Job) InSandboxOf(ctx context.Context, spec sandbox.TemplateSpec, network sandbox.Network, work func(id string) error) error {
	record, err := j.Sandboxes.Create(ctx, j.Project, sandbox.CreateRequest{
		Source:  sandbox.Source{Template: sandbox.BuildLabel},
		Spec:    &spec,
		TTL:     Timeout,
		Network: network,
	})
	if err != nil {
		return err
	}
	defer j.Sandboxes.Delete(context.WithoutCancel(ctx), j.Project, record.ID) //nolint:errcheck // If this fails, the next start ends the sandbox.
	return work(record.ID)
}

// RunCommand returns an error unless the command ends with code 0.
func (j *Job) RunCommand(ctx context.Context, id string, command guest.Command, output func(text string)) error {
	exit, err := j.Sandboxes.Run(ctx, j.Project, id, command, output)
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	if exit.Code == 0 {
		return nil
	}
	return &ExitError{Exit: exit}
}

// ExitError says that a command has failed.
type ExitError struct{ guest.Exit }

func (e *ExitError) Error() string {
	if e.Detail == "" {
		return fmt.Sprintf("it ended with code %d", e.Code)
	}
	return fmt.Sprintf("it ended with code %d: %s", e.Code, e.Detail)
}

// Unwrap gives the error its class.
func (e *ExitError) Unwrap() error { return errdefs.New(errdefs.Invalid, "%s", e.Error()) }

// UnpackOutputOf stores the tar that write produces as a layer. It returns only once write has returned.
func (j *Job) UnpackOutputOf(ctx context.Context, write func(io.Writer) error) (layerName string, _ error) {
	reader, writer := io.Pipe()
	var writing sync.WaitGroup
	writing.Go(func() { writer.CloseWithError(write(writer)) })
	defer writing.Wait()
	defer reader.Close() //nolint:errcheck // Closing a pipe never fails.
	// A step may run for long before it writes, and must not hold an unpacker meanwhile.
	buffered := bufio.NewReader(reader)
	if _, err := buffered.Peek(1); err != nil {
		return "", err
	}
	return j.Pins.Unpack(ctx, buffered, "")
}

// KeyOf returns a hash of some values. The cache of steps keeps such keys on the disk.
func KeyOf(values ...any) string {
	encoded, _ := json.Marshal(values) // Plain data always encodes, and maps come out sorted.
	return fmt.Sprintf("%x", sha256.Sum256(encoded))
}
