package sandboxtest

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"syscall"
	"time"

	"ramet/internal/guest"
	"ramet/internal/guest/wire"
	"ramet/internal/sys/errdefs"
)

// agentMethod is one method of the fake agent. Its name is that of its calls in [Faults].
type agentMethod struct {
	name   string
	handle func(m *Machine, request []byte, stream *wire.Stream) error
}

var agentMethods = map[wire.Tag]agentMethod{
	guest.MethodPrepare:        {"Agent.Prepare", command((*Machine).prepare)},
	guest.MethodIdentify:       {"Agent.Identify", command((*Machine).identify)},
	guest.MethodLimitProcesses: {"Agent.LimitProcesses", command((*Machine).limitProcesses)},
	guest.MethodTrust:          {"Agent.Trust", command((*Machine).trust)},
	guest.MethodWarmUp:         {"Agent.WarmUp", command((*Machine).warmUp)},
	guest.MethodSignal:         {"Agent.Signal", command((*Machine).signal)},
	guest.MethodRemove:         {"Agent.Remove", command((*Machine).removeFile)},
	guest.MethodStat:           {"Agent.Stat", query((*Machine).stat)},
	guest.MethodMakeDir:        {"Agent.MakeDir", query((*Machine).makeDir)},
	guest.MethodMove:           {"Agent.Move", query((*Machine).move)},
	guest.MethodHasPrograms:    {"Agent.HasPrograms", query((*Machine).hasPrograms)},
	guest.MethodActive:         {"Agent.Active", query((*Machine).activeSince)},
	guest.MethodStart:          {"Agent.Start", streaming((*Machine).start)},
	guest.MethodAttach:         {"Agent.Attach", streaming((*Machine).attach)},
	guest.MethodProcesses:      {"Agent.Processes", streaming((*Machine).listProcesses)},
	guest.MethodInput:          {"Agent.Input", streaming((*Machine).input)},
	guest.MethodEnds:           {"Agent.Ends", streaming((*Machine).sendEnds)},
	guest.MethodRead:           {"Agent.Read", streaming((*Machine).read)},
	guest.MethodWrite:          {"Agent.Write", streaming((*Machine).write)},
	guest.MethodDial:           {"Agent.Dial", streaming((*Machine).dial)},
	guest.MethodApply:          {"Agent.Apply", streaming((*Machine).apply)},
}

func (m *Machine) handle(tag wire.Tag, request []byte, stream *wire.Stream) error {
	method, known := agentMethods[tag]
	if !known {
		return errdefs.New(errdefs.Conflict, "the fake agent lacks method %d", tag)
	}
	if err := m.faults.enter(method.name); err != nil {
		return err
	}
	return method.handle(m, request, stream)
}

// streaming adapts a method that uses its stream, and that takes the machine's lock by itself.
func streaming[Request any](handle func(*Machine, Request, *wire.Stream) error) func(*Machine, []byte, *wire.Stream) error {
	return func(m *Machine, encoded []byte, stream *wire.Stream) error {
		var request Request
		if err := json.Unmarshal(encoded, &request); err != nil {
			return err
		}
		return handle(m, request, stream)
	}
}

// command adapts a method that runs under the machine's lock and has no answer.
func command[Request any](handle func(*Machine, Request) error) func(*Machine, []byte, *wire.Stream) error {
	return streaming(func(m *Machine, request Request, _ *wire.Stream) error {
		m.mu.Lock()
		defer m.mu.Unlock()
		return handle(m, request)
	})
}

// query adapts a method that runs under the machine's lock and answers with one value.
func query[Request, Answer any](handle func(*Machine, Request) (Answer, error)) func(*Machine, []byte, *wire.Stream) error {
	return streaming(func(m *Machine, request Request, stream *wire.Stream) error {
		m.mu.Lock()
		answer, err := handle(m, request)
		m.mu.Unlock()
		if err != nil {
			return err
		}
		return stream.SendJSON(guest.TagValue, answer)
	})
}

func (m *Machine) prepare(setup guest.Setup) error {
	m.state.Setup = setup
	return nil
}

func (m *Machine) identify(identity guest.Identity) error {
	identity.BootID = cmp.Or(identity.BootID, m.state.Identity.BootID)
	m.state.Identity = identity
	return nil
}

func (m *Machine) limitProcesses(most int) error {
	m.state.Setup.MaxProcesses = most
	return nil
}

func (m *Machine) trust(certificates string) error {
	m.trusted = certificates
	return nil
}

func (m *Machine) warmUp(string) error {
	m.noteActivity()
	return nil
}

func (m *Machine) hasPrograms(struct{}) (bool, error) {
	return m.state.hasRunningProcess(), nil
}

func (m *Machine) activeSince(moment time.Time) (bool, error) {
	return m.activeAt.After(moment) || m.state.hasRunningProcess(), nil
}

func (m *Machine) start(request guest.Command, stream *wire.Stream) error {
	if action := dockerAction(request); action != "" {
		request.Line = m.fakeDocker(action)
	}
	if err := m.addProcess(request); err != nil {
		return err
	}
	if !request.Attach {
		return m.attach(guest.Attach{ID: request.ID}, stream)
	}
	defer func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.starters[request.ID]--
	}()
	return m.attach(guest.Attach{ID: request.ID, Follow: true}, stream)
}

// addProcess starts nothing if a repeated request has done so already.
func (m *Machine) addProcess(request guest.Command) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	earlier := m.state.process(request.ID)
	if earlier != nil && earlier.Fingerprint != request.Fingerprint {
		return errdefs.New(errdefs.Conflict, "this Idempotency-Key was used for a different request")
	}
	if request.Attach {
		m.starters[request.ID]++
	}
	if earlier != nil {
		return nil
	}
	line := cmp.Or(request.Line, strings.Join(request.Argv, " "))
	m.state.Processes = append(m.state.Processes, process{
		Process:     guest.Process{ID: request.ID, Command: line, Terminal: request.Terminal != nil, StartedAt: time.Now()},
		Fingerprint: request.Fingerprint,
		Script:      strings.Split(line, "; "),
	})
	m.runProcesses()
	return nil
}

// watchProcess returns a process as it is now, and a channel that is closed when it may have changed.
func (m *Machine) watchProcess(id string) (process, <-chan struct{}, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.state.process(id)
	if p == nil {
		return process{}, nil, errdefs.New(errdefs.NotFound, "there is no process %s", id)
	}
	return *p, m.changed, nil
}

func (m *Machine) attach(request guest.Attach, stream *wire.Stream) error {
	p, changed, err := m.watchProcess(request.ID)
	if err != nil {
		return err
	}
	if err := stream.SendJSON(guest.TagValue, p.Process); err != nil {
		return err
	}
	sent := request.From
	for {
		if err := sendOutput(stream, p, &sent); err != nil {
			return err
		}
		if p.Exit != nil || !request.Follow {
			return stream.SendJSON(guest.TagValue, p.Process)
		}
		select {
		case <-changed:
		case <-stream.Done():
			return nil
		}
		p, changed, err = m.watchProcess(request.ID)
		if err != nil {
			return err
		}
	}
}

func sendOutput(stream *wire.Stream, p process, sent *guest.Offsets) error {
	for index, output := range p.Output {
		offset := min(max(sent[index], 0), int64(len(output)))
		for chunk := range slices.Chunk([]byte(output[offset:]), wire.Chunk) {
			header := binary.LittleEndian.AppendUint64(nil, uint64(offset))
			if err := stream.Send(guest.TagStdout+wire.Tag(index), append(header, chunk...)); err != nil {
				return err
			}
			offset += int64(len(chunk))
		}
		sent[index] = offset
	}
	return nil
}

func (m *Machine) listProcesses(selector guest.Selector, stream *wire.Stream) error {
	if selector.ID != "" {
		p, _, err := m.watchProcess(selector.ID)
		if err != nil {
			return err
		}
		return stream.SendJSON(guest.TagValue, p.Process)
	}
	m.mu.Lock()
	all := slices.Clone(m.state.Processes)
	m.mu.Unlock()
	for _, p := range all {
		if selector.Running && p.Exit != nil {
			continue
		}
		if err := stream.SendJSON(guest.TagValue, p.Process); err != nil {
			return err
		}
	}
	return nil
}

// signal treats every signal as one that ends the process.
func (m *Machine) signal(request guest.Signal) error {
	p := m.state.process(request.ID)
	if p == nil {
		return errdefs.New(errdefs.NotFound, "there is no process %s", request.ID)
	}
	if p.Exit == nil {
		m.endProcess(p, guest.Exit{Outcome: guest.Signaled, Code: 128 + int(syscall.SIGKILL), Signal: request.Name})
	}
	return nil
}

// input drops the data, since no command of the fake shell reads any.
func (*Machine) input(_ guest.Input, stream *wire.Stream) error {
	_, err := io.Copy(io.Discard, &guest.DataReader{Stream: stream})
	return err
}

func (m *Machine) sendEnds(_ struct{}, stream *wire.Stream) error {
	for stream.Err() == nil {
		m.mu.Lock()
		ends := m.unseenEnds
		m.unseenEnds = nil
		changed := m.changed
		m.mu.Unlock()

		for _, end := range ends {
			if err := stream.SendJSON(guest.TagValue, end); err != nil {
				return err
			}
		}
		select {
		case <-changed:
		case <-stream.Done():
		}
	}
	return nil
}

func (m *Machine) stat(request guest.FileRequest) (guest.FileInfo, error) {
	f, err := m.state.lookup(request.Path)
	return f.describe(request.Path), err
}

func (m *Machine) makeDir(request guest.FileRequest) (guest.FileInfo, error) {
	if err := m.writeFile(request.Path, file{Mode: fs.ModeDir | 0o755}); err != nil {
		return guest.FileInfo{}, err
	}
	return m.stat(request)
}

// move takes only files, and no directories.
func (m *Machine) move(request guest.FileRequest) (guest.FileInfo, error) {
	f, err := m.state.lookup(request.Path)
	if err != nil {
		return guest.FileInfo{}, err
	}
	m.state.remove(request.Path)
	m.state.put(request.Destination, f)
	m.noteActivity()
	return f.describe(request.Destination), nil
}

func (m *Machine) removeFile(request guest.FileRequest) error {
	if _, err := m.state.lookup(request.Path); err != nil {
		return err
	}
	m.state.remove(request.Path)
	m.noteActivity()
	return nil
}

func (m *Machine) read(request guest.FileRequest, stream *wire.Stream) error {
	m.mu.Lock()
	f, err := m.state.lookup(request.Path)
	m.mu.Unlock()
	if err != nil {
		return err
	}
	if err := stream.SendJSON(guest.TagValue, f.describe(request.Path)); err != nil {
		return err
	}
	return guest.SendData(stream, bytes.NewReader(f.content()))
}

func (m *Machine) write(request guest.FileRequest, stream *wire.Stream) error {
	data, err := io.ReadAll(&guest.DataReader{Stream: stream})
	if err != nil {
		return err
	}
	f := regularFile(data)
	m.mu.Lock()
	err = m.writeFile(request.Path, f)
	m.mu.Unlock()
	if err != nil {
		return err
	}
	return stream.SendJSON(guest.TagValue, f.describe(request.Path))
}

// writeFile needs the machine's lock.
func (m *Machine) writeFile(name string, f file) error {
	if total(m.state.diskUsage())+f.Size > int64(m.resources.DiskMiB)<<20 {
		return errdefs.New(errdefs.NoSpace, "%s: no space left on device", name)
	}
	m.state.put(name, f)
	m.noteActivity()
	return nil
}

// PortFile is the file that stands for a server on a port. Each connection is answered with its content.
func PortFile(port uint16) string { return fmt.Sprint(memoryDir, "/port-", port) }

func (m *Machine) dial(port uint16, stream *wire.Stream) error {
	m.mu.Lock()
	answer, err := m.state.lookup(PortFile(port))
	m.mu.Unlock()
	if err != nil {
		return errdefs.New(errdefs.NotFound, "nothing listens on port %d", port)
	}
	if err := stream.SendJSON(guest.TagValue, true); err != nil {
		return err
	}
	if err := guest.SendData(stream, bytes.NewReader(answer.content())); err != nil {
		return err
	}
	return m.input(guest.Input{}, stream)
}

// stagedEdit is an edit of a merge with the data that has followed it.
type stagedEdit struct {
	guest.Edit
	data []byte
}

// apply makes no edit until all have arrived.
func (m *Machine) apply(_ struct{}, stream *wire.Stream) error {
	edits, err := receiveEdits(stream)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.noteActivity()
	for _, edit := range edits {
		if edit.New == nil {
			m.state.remove(string(edit.Path))
			continue
		}
		f := file{Mode: fs.FileMode(edit.New.Mode).Perm(), Data: edit.data, Size: edit.New.Size}
		if edit.New.Mode&syscall.S_IFMT == syscall.S_IFDIR {
			f.Mode |= fs.ModeDir
		}
		m.state.put(string(edit.Path), f)
	}
	return nil
}

func receiveEdits(stream *wire.Stream) ([]stagedEdit, error) {
	var edits []stagedEdit
	for {
		message, err := stream.Receive()
		if err != nil {
			return nil, err
		}
		switch message.Tag {
		case guest.TagEnd:
			return edits, nil
		case guest.TagValue:
			var edit stagedEdit
			if err := json.Unmarshal(message.Payload, &edit.Edit); err != nil {
				return nil, err
			}
			edits = append(edits, edit)
		default:
			// The offset can be dropped, since a fake file has a hole only at its end.
			const offsetBytes = 8
			last := &edits[len(edits)-1]
			last.data = append(last.data, message.Payload[offsetBytes:]...)
		}
	}
}
