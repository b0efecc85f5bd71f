package fetcher

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"ramet/internal/image/layerdata"
	"ramet/internal/storage/chunkstore"
	"ramet/internal/sys/jail"
)

const (
	// replyTimeout is how long a fetcher may leave the server waiting before it is replaced.
	replyTimeout = 30 * time.Second
	// The pause before a restart doubles for as long as fetchers fail to start.
	minRestartDelay = 100 * time.Millisecond
	maxRestartDelay = 5 * time.Second
	maxLogBytes     = 1 << 20
)

// Config is what a Supervisor is made from.
type Config struct {
	ImagesDir string
	Store     chunkstore.Access
	Jail      jail.Place
	// LogFile takes what a fetcher says as it crashes. It does not share the server's log, whose reader would wait for it.
	LogFile string
	// OnReport is called for one report at a time.
	OnReport func(Report)
	Log      *slog.Logger
}

// Supervisor keeps a fetcher running for as long as the server does.
type Supervisor struct {
	config Config
	closed chan struct{}
	done   sync.WaitGroup

	mu      sync.Mutex
	current *process
}

// Start replaces the fetcher that an earlier server has left, if there is one.
func Start(config Config) (*Supervisor, error) {
	first, err := startProcess(config)
	if err != nil {
		return nil, fmt.Errorf("start the fetcher of images, whose log is %s: %w", config.LogFile, err)
	}
	s := &Supervisor{config: config, closed: make(chan struct{}), current: first}
	s.done.Go(func() { s.supervise(first) })
	return s, nil
}

// Notify does not wait for the fetcher to act. A notice may be lost with its fetcher, but the next one serves all projects.
func (s *Supervisor) Notify(notice Notice) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isClosed() {
		return
	}
	if err := s.current.send(notice); err != nil {
		s.current.kill()
	}
}

// Close leaves the fetcher running. It ends by itself once no sandbox can ask it for anything.
func (s *Supervisor) Close() {
	s.mu.Lock()
	close(s.closed)
	s.current.hangUp()
	s.mu.Unlock()
	s.done.Wait()
}

func (s *Supervisor) isClosed() bool {
	select {
	case <-s.closed:
		return true
	default:
		return false
	}
}

func (s *Supervisor) supervise(current *process) {
	for current != nil {
		s.passOnReports(current)
		if s.isClosed() {
			return
		}
		s.config.Log.Error("the fetcher of images has ended, and is started again", "how", current.stop(), "log", s.config.LogFile)
		current = s.restart()
	}
}

// passOnReports returns when a fetcher has to be replaced.
func (s *Supervisor) passOnReports(from *process) {
	for {
		var report Report
		if err := from.reports.read(&report); err != nil {
			return
		}
		if (report.Problem != "" || len(report.Doubted) > 0) && from.hasStaleMount() {
			return
		}
		s.config.OnReport(report)
	}
}

// restart returns nil once the supervisor is closed.
func (s *Supervisor) restart() *process {
	for delay := minRestartDelay; ; delay = min(2*delay, maxRestartDelay) {
		select {
		case <-time.After(delay):
		case <-s.closed:
			return nil
		}
		next, err := s.replace()
		if err == nil {
			return next
		}
		s.config.Log.Error("the fetcher of images does not start", "error", err, "log", s.config.LogFile)
	}
}

// replace holds the lock throughout, so that a project is either there when the new fetcher looks, or comes to it in a notice.
func (s *Supervisor) replace() (*process, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isClosed() {
		return nil, nil
	}
	next, err := startProcess(s.config)
	if err != nil {
		return nil, err
	}
	s.current = next
	return next, nil
}

// process is the server's end of one fetcher.
type process struct {
	handle        *os.Process
	input, output *os.File
	reports       messageReader
	// ended gets a description of the process's end.
	ended chan string
	// mounted has what was at the source of each mount when the process started.
	mounted map[string]os.FileInfo
}

func startProcess(config Config) (*process, error) {
	if err := os.MkdirAll(filepath.Join(config.ImagesDir, layerdata.ContentRoot), 0o700); err != nil {
		return nil, err
	}
	log, err := openLog(config.LogFile)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	if err := endEarlierFetcher(log); err != nil {
		return nil, err
	}
	p, err := spawn(config.Jail, log)
	if err != nil {
		return nil, err
	}
	if err := p.configure(settings{ImagesDir: config.ImagesDir, Store: config.Store, Env: proxyVariables()}); err != nil {
		return nil, errors.New("it ended at once, with " + p.stop())
	}
	return p, nil
}

func openLog(path string) (*os.File, error) {
	if info, err := os.Stat(path); err == nil && info.Size() > maxLogBytes {
		_ = os.Truncate(path, 0) // A long log does no harm.
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}

// endEarlierFetcher kills the process that has locked the log, and waits for the lock to go.
func endEarlierFetcher(log *os.File) error {
	for deadline := time.Now().Add(replyTimeout); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		pid, isLocked := lockHolder(log)
		if !isLocked {
			return nil
		}
		pidfd, err := unix.PidfdOpen(pid, 0)
		if err != nil {
			continue
		}
		// The number could have been given to another process before it was opened.
		if again, _ := lockHolder(log); again == pid {
			_ = unix.PidfdSendSignal(pidfd, unix.SIGKILL, nil, 0) // It may have ended by itself.
		}
		_ = unix.Close(pidfd)
	}
	return errors.New("the earlier fetcher does not end")
}

// lockHolder returns zero for a process of another PID namespace.
func lockHolder(log *os.File) (pid int, isLocked bool) {
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if err := unix.FcntlFlock(log.Fd(), unix.F_GETLK, &lock); err != nil || lock.Type == unix.F_UNLCK {
		return 0, false
	}
	return int(lock.Pid), true
}

func spawn(place jail.Place, log *os.File) (*process, error) {
	theirInput, input, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirInput.Close()
	output, theirOutput, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, input.Close())
	}
	defer theirOutput.Close()
	p := &process{input: input, output: output, reports: newMessageReader(output), ended: make(chan string, 1)}
	p.handle, err = place.Start(command, unix.CLONE_NEWNS, theirInput.Fd(), theirOutput.Fd(), log.Fd())
	if err != nil {
		p.hangUp()
		return nil, err
	}
	// Nothing waits for this goroutine, since the fetcher runs for as long as sandboxes do.
	go func() {
		state, _ := p.handle.Wait()
		p.ended <- state.String()
	}()
	return p, nil
}

func proxyVariables() map[string]string {
	variables := make(map[string]string)
	for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"} {
		variables[name] = os.Getenv(name)
		variables[strings.ToLower(name)] = os.Getenv(strings.ToLower(name))
	}
	return variables
}

// configure returns once the fetcher is in its jail.
func (p *process) configure(given settings) error {
	p.mounted = make(map[string]os.FileInfo)
	for _, mount := range given.mounts() {
		p.mounted[mount.Source], _ = os.Stat(mount.Source) // The fetcher reports an error.
	}
	if err := p.send(given); err != nil {
		return err
	}
	timeout := time.AfterFunc(replyTimeout, p.kill)
	defer timeout.Stop()
	return p.reports.read(new(Report))
}

// hasStaleMount reports whether the host has replaced a file that the fetcher sees, as by mounting the store or changing its resolver.
func (p *process) hasStaleMount() bool {
	for source, before := range p.mounted {
		if now, err := os.Stat(source); err == nil && !os.SameFile(before, now) {
			return true
		}
	}
	return false
}

func (p *process) send(message any) error {
	_ = p.input.SetWriteDeadline(time.Now().Add(replyTimeout)) // If this fails, so does the write.
	return json.NewEncoder(p.input).Encode(message)
}

func (p *process) kill() { _ = p.handle.Kill() } // The process may have ended already.

func (p *process) hangUp() {
	_ = p.input.Close() // A pipe has nothing to write back.
	_ = p.output.Close()
}

// stop returns how the process has ended.
func (p *process) stop() string {
	p.kill()
	p.hangUp()
	return <-p.ended
}
