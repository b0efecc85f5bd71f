package controller

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/network/gateway/control"
	"ramet/internal/sandbox"
)

const (
	// patience is how long the gateway may leave the server waiting before it is replaced.
	patience = 30 * time.Second
	// collectEvery is as much of the record as a crash can lose.
	collectEvery = 2 * time.Second
	restartPause = 200 * time.Millisecond
)

// process is one run of the gateway. Any failure to talk to it ends it.
type process struct {
	conn             control.Conn
	handle           *os.Process
	sending, calling sync.Mutex
}

func startProcess(config Config, settings control.Settings) (_ *process, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("start the gateway: %w", err)
		}
	}()
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(ends[1])
	p := new(process)
	if p.conn, err = control.NewConn(ends[0]); err != nil {
		return nil, err
	}
	if p.handle, err = config.Jail.Start(control.Command, 0, 2, 2, 2, uintptr(ends[1])); err != nil {
		return nil, errors.Join(err, p.conn.Close())
	}
	p.send(control.Request{Configure: &settings})
	if p.call(control.Request{}) == nil {
		p.kill()
		return nil, errors.New("it ended at once, with " + p.wait())
	}
	return p, nil
}

func (p *process) send(request control.Request, fds ...int) {
	p.sending.Lock()
	defer p.sending.Unlock()
	if errors.Join(p.conn.SetWriteDeadline(time.Now().Add(patience)), p.conn.Send(request, fds...)) != nil {
		p.kill()
	}
}

// call returns nil if the gateway has ended.
func (p *process) call(request control.Request) *control.Reply {
	p.calling.Lock()
	defer p.calling.Unlock()
	request.Answer = true
	p.send(request)
	reply := new(control.Reply)
	if errors.Join(p.conn.SetReadDeadline(time.Now().Add(patience)), p.conn.Receive(reply)) != nil {
		p.kill()
		return nil
	}
	return reply
}

func (p *process) kill() { _ = p.handle.Kill() } // It may have ended.

func (p *process) wait() string {
	defer p.conn.Close() //nolint:errcheck // Nobody reads it any more.
	state, _ := p.handle.Wait()
	return state.String()
}

// supervise replaces a gateway that has ended, and gives the next one all the cables.
func (s *Service) supervise() {
	for current := s.process; ; {
		how := current.wait()
		for current = nil; current == nil; {
			if s.ctx.Err() != nil {
				return
			}
			s.config.Log.Error("the gateway has ended, and outside connections are reset", "how", how)
			var err error
			if current, err = s.restart(); err != nil {
				how = err.Error()
				time.Sleep(5 * restartPause)
			}
		}
	}
}

func (s *Service) restart() (*process, error) {
	time.Sleep(restartPause)
	s.mu.Lock()
	var records []sandbox.Record
	for _, p := range s.plugged {
		records = append(records, p.record)
	}
	s.mu.Unlock()
	remembered := make(map[string]map[string]string)
	for _, record := range records {
		remembered[record.ID] = s.remembered(record)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return nil, s.ctx.Err()
	}
	next, err := startProcess(s.config, s.settings)
	if err != nil {
		return nil, err
	}
	s.process = next
	for _, p := range s.plugged {
		s.plugLocked(p, true, remembered[p.record.ID])
	}
	return next, nil
}

// keepUp stores the record, and follows the host's resolvers as they change.
func (s *Service) keepUp() {
	for ticks := time.Tick(collectEvery); ; {
		select {
		case <-ticks:
		case <-s.ctx.Done():
			return
		}
		if err := s.collect(""); err != nil {
			s.config.Log.Error("some traffic goes unrecorded", "error", err)
		}
		if s.mendPlans(); len(s.config.Resolvers) == 0 {
			resolvers := hostResolvers()
			s.mu.Lock()
			if !slices.Equal(resolvers, s.settings.Uplink.Resolvers) {
				s.settings.Uplink.Resolvers = resolvers
				s.process.send(control.Request{Configure: &s.settings})
			}
			s.mu.Unlock()
		}
	}
}
