package agent

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/guest"
	"ramet/internal/guest/wire"
	"ramet/internal/sys/errdefs"
)

func (a *agent) start(command *guest.Command, stream *wire.Stream) error {
	p, fresh, err := a.processes.claim(command.ID, command.Fingerprint)
	if err != nil {
		return err
	}
	var reader *outputReader
	if command.Attach {
		reader, _, _ = p.output.attach(fromOldest, closer(stream)) // Without an offset it cannot fail.
		defer reader.detach()
		p.starters.Add(1)
		defer p.starters.Add(-1)
	}
	if fresh {
		a.launch(p, command)
	}
	if err := p.awaitStart(); err != nil {
		return err
	}
	if reader == nil {
		return stream.SendJSON(guest.TagValue, p.describe())
	}
	return a.sendOutput(p, reader, nil, stream)
}

func (a *agent) launch(p *process, command *guest.Command) {
	defer close(p.started)
	startedAt := time.Now().UTC()
	hasImageFailed := a.imageFailures.watch()
	resumeShells := a.shells.suspendFor(command)
	started, who, err := a.spawnCommand(command)
	if err != nil {
		p.startErr = err
		resumeShells()
		a.processes.abandon(command.ID)
		return
	}
	p.spawned = started
	p.info = guest.Process{
		ID:        command.ID,
		PID:       p.pid,
		Command:   fmt.Sprintf("%.1000s", cmp.Or(command.Line, strings.Join(command.Argv, " "))),
		User:      who.name,
		Terminal:  command.Terminal != nil,
		StartedAt: startedAt,
		Tag:       command.Tag,
	}
	p.note.Store(new(command.Note))
	timeout := time.Duration(command.TimeoutMS) * time.Millisecond
	go func() {
		p.supervise(timeout, &a.groups, a.ends, hasImageFailed)
		resumeShells()
		// While anything that the command started lives, it stays in the table, to be read and killed.
		a.groups.remove(p.group, func() { a.processes.retire(p) })
	}()
}

// closer returns a function that closes a stream, and does not block.
func closer(stream *wire.Stream) func(error) {
	return func(cause error) { go stream.Close(cause) }
}

func (a *agent) attach(request *guest.Attach, stream *wire.Stream) error {
	among := commandsOnly
	if request.Cell {
		among = commandsAndCells
	}
	p, err := a.processes.find(request.ID, among)
	if err != nil {
		return err
	}
	if request.FromNow {
		request.From = guest.Offsets{fromEnd, fromEnd}
	}
	reader, end, err := p.output.attach(request.From, closer(stream))
	if err != nil {
		return err
	}
	defer reader.detach()
	// An ended process is followed anyway: the last of its output may be on its way.
	if request.Follow || !p.isRunning() {
		return a.sendOutput(p, reader, nil, stream)
	}
	return a.sendOutput(p, reader, &end, stream)
}

// sendOutput sends the process and its output, up to until. With nil it sends
// all of it, and then the process again, with its exit.
func (a *agent) sendOutput(p *process, reader *outputReader, until *guest.Offsets, stream *wire.Stream) error {
	restores := a.identity.restores.Load()
	leave := sync.OnceFunc(func() {
		if errors.Is(stream.Err(), wire.ErrNewEpoch) {
			// The client will be back if the server restarted, but not if this is a copy.
			p.output.holdPlace(func() bool { return a.identity.restores.Load() == restores })
		}
		reader.detach()
	})
	defer leave()
	go func() {
		<-stream.Done()
		leave()
	}()
	if err := stream.SendJSON(guest.TagValue, p.info); err != nil {
		return err
	}
	var payload []byte
	for until == nil || !reader.reached(*until) {
		which, offset, data := reader.next()
		if data == nil {
			break
		}
		payload = append(binary.LittleEndian.AppendUint64(payload[:0], uint64(offset)), data...)
		if err := stream.Send(guest.TagStdout+wire.Tag(which), payload); err != nil {
			return err
		}
	}
	if !reader.detach() {
		<-stream.Done() // Whoever detached it closes the stream, with the reason.
		return nil
	}
	if until != nil {
		return stream.SendJSON(guest.TagValue, p.info)
	}
	return stream.SendJSON(guest.TagValue, p.describe())
}

func (a *agent) listProcesses(selector *guest.Selector, stream *wire.Stream) error {
	if selector.ID != "" {
		p, err := a.processes.get(selector.ID)
		if err != nil {
			return err
		}
		return stream.SendJSON(guest.TagValue, p.describe())
	}
	among := commandsOnly
	if selector.WithCells {
		among = commandsAndCells
	}
	for _, p := range a.processes.all(among) {
		info := p.describe()
		if !matches(selector, &info) {
			continue
		}
		if note := p.note.Load(); note != nil && selector.Running {
			info.Note = *note
		}
		info.IsCell = p.isCell
		if err := stream.SendJSON(guest.TagValue, info); err != nil {
			return err
		}
	}
	return nil
}

func matches(selector *guest.Selector, info *guest.Process) bool {
	if selector.PID != 0 && info.PID != selector.PID {
		return false
	}
	if selector.Tag != "" && info.Tag != selector.Tag {
		return false
	}
	return !selector.Running || info.Exit == nil
}

func (a *agent) signal(request *guest.Signal, _ *wire.Stream) error {
	number := unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(request.Name), "SIG"))
	if number == 0 {
		return errdefs.Field("signal", "%q is not the name of a signal", request.Name)
	}
	p, err := a.processes.get(request.ID)
	if err != nil {
		return err
	}
	if number == unix.SIGKILL {
		p.killAndWait()
		return nil
	}
	if !p.isRunning() {
		return errEnded(p)
	}
	if err := unix.Kill(-p.pid, number); err != nil {
		return errEnded(p)
	}
	return nil
}

func (a *agent) cancel(request *guest.Cancel, stream *wire.Stream) error {
	command, cell := a.processes.findOrBar(request)
	if cell != nil {
		cell.cancel()
	}
	if command == nil {
		return nil
	}
	if command.awaitStart() != nil {
		return nil // Nothing runs.
	}
	return a.signal(&guest.Signal{ID: request.Command, Name: "SIGKILL"}, stream)
}

func errEnded(p *process) error {
	return errdefs.New(errdefs.Conflict, "process %s has ended", p.info.ID)
}

func (a *agent) resize(request *guest.Resize, _ *wire.Stream) error {
	p, err := a.processes.get(request.ID)
	if err != nil {
		return err
	}
	if !p.info.Terminal {
		return errdefs.New(errdefs.Conflict, "process %s has no terminal", p.info.ID)
	}
	if setSize(p.stdin, request.Size) != nil {
		return errEnded(p)
	}
	return nil
}
