package controller

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/network/gateway/control"
	"ramet/internal/sandbox"
	"ramet/internal/sys/jail"
)

const (
	// replyTimeout is how long the gateway may leave the server waiting before it is replaced.
	replyTimeout = 30 * time.Second
	restartDelay = 200 * time.Millisecond
	// retryDelay is added to restartDelay after a gateway has failed to start.
	retryDelay = time.Second
)

// process is one run of the gateway. Any failure to talk to it kills it, and the next one starts with the current configs.
type process struct {
	conn   control.Conn
	handle *os.Process
	// calling is held from a request to its reply, and sending for each write.
	calling sync.Mutex
	sending sync.Mutex
}

func startProcess(place jail.Place, settings control.Settings) (*process, error) {
	p, err := spawn(place)
	if err != nil {
		return nil, fmt.Errorf("start the gateway: %w", err)
	}
	p.send(control.Request{Configure: &settings})
	if _, err := p.call(control.Request{}); err != nil {
		return nil, errors.New("start the gateway: it ended at once, with " + p.wait())
	}
	return p, nil
}

func spawn(place jail.Place) (*process, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(ends[1])
	conn, err := control.NewConn(ends[0])
	if err != nil {
		return nil, err
	}
	const noMoreNamespaces, stderr = 0, 2
	handle, err := place.Start(control.Command, noMoreNamespaces, stderr, stderr, stderr, uintptr(ends[1]))
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return &process{conn: conn, handle: handle}, nil
}

// send does not wait for the gateway to carry the request out.
func (p *process) send(request control.Request, fds ...int) {
	p.sending.Lock()
	defer p.sending.Unlock()
	_ = p.conn.SetWriteDeadline(time.Now().Add(replyTimeout)) // If this fails, so does the write.
	if err := p.conn.Send(request, fds...); err != nil {
		p.kill()
	}
}

// call waits for the reply to a request. After an error the gateway has been killed.
func (p *process) call(request control.Request) (control.Reply, error) {
	p.calling.Lock()
	defer p.calling.Unlock()
	request.WantReply = true
	p.send(request)
	_ = p.conn.SetReadDeadline(time.Now().Add(replyTimeout)) // If this fails, so does the read.
	var reply control.Reply
	if err := p.conn.Receive(&reply); err != nil {
		p.kill()
		return control.Reply{}, err
	}
	return reply, nil
}

// sync returns once all requests so far are in force, or the gateway has been killed.
func (p *process) sync() { _, _ = p.call(control.Request{}) }

func (p *process) kill() { _ = p.handle.Kill() } // The process may have ended already.

// wait returns how the process has ended.
func (p *process) wait() string {
	state, _ := p.handle.Wait()
	_ = p.conn.Close()
	return state.String()
}

func (s *Service) currentProcess() *process {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.process
}

// supervise replaces each gateway that ends, until the service is closed.
func (s *Service) supervise(current *process) {
	how := current.wait()
	for s.ctx.Err() == nil {
		s.config.Log.Error("the gateway has ended, and outside connections are reset", "how", how)
		time.Sleep(restartDelay)
		next, err := s.restart()
		if err != nil {
			how = err.Error()
			time.Sleep(retryDelay)
			continue
		}
		how = next.wait()
	}
}

// restart starts another gateway, and attaches all virtual links to it.
func (s *Service) restart() (*process, error) {
	knownNames := make(map[string]map[string]string)
	for _, record := range s.attachedRecords() {
		knownNames[record.ID] = s.knownNames(record)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.ctx.Err(); err != nil {
		return nil, err
	}
	next, err := startProcess(s.config.Jail, s.settings)
	if err != nil {
		return nil, err
	}
	s.process = next
	for _, a := range s.attachments {
		s.attachLocked(a, linkHistory{reattached: true, knownNames: knownNames[a.record.ID]})
	}
	return next, nil
}

func (s *Service) attachedRecords() []sandbox.Record {
	s.mu.Lock()
	defer s.mu.Unlock()
	var records []sandbox.Record
	for _, a := range s.attachments {
		records = append(records, a.record)
	}
	return records
}
