package sandbox

import (
	"cmp"
	"context"
	"maps"
	"strings"
	"time"

	"ramet/internal/guest"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/lazyregexp"
)

// What a sandbox gets unless it asks.
const (
	BaseTemplate = "base"
	DefaultUser  = "user"
)

// DockerTemplate is the built-in template that has a Docker daemon.
const DockerTemplate = "docker"

// DockerMemoryMiB is the default for a sandbox with a Docker daemon. The limit of processes follows from it.
const DockerMemoryMiB = 2048

// MaxPool bounds one template's pool.
const MaxPool = 256

// PoolRequest asks for sandboxes of a project's template to be kept ready.
type PoolRequest struct {
	Project string
	Spec    TemplateSpec
	Size    int
}

// Source names what a sandbox is made from: a template, or an image.
type Source struct {
	Template, Image string
	// UseEntrypoint has the sandbox run its image's ENTRYPOINT and CMD, and wait for its HEALTHCHECK.
	UseEntrypoint bool `json:",omitzero"`
	Access        `json:"-"`
}

// Access is what a caller brings to get at images.
type Access struct {
	// Admin lets the caller name a path on the server, and use the server's own registry credentials.
	Admin bool
	// Credentials are by registry.
	Credentials map[string]Credential
}

// Credential is a login at a registry.
type Credential struct {
	Username, Password string
	// IdentityToken is exchanged for a token of the registry, and RegistryToken is one. Either takes the place of the password.
	IdentityToken string `json:",omitempty"`
	RegistryToken string `json:",omitempty"`
}

// Template is one of the server's own templates.
type Template struct {
	// Image returns the path of the root file system. The first call on a host may take minutes.
	Image func(context.Context) (string, error)
	// Preload is Python that the template's interpreter has run before any sandbox starts.
	Preload string
	// WarmUp is Python that each pool entry runs, to copy ahead the shared pages that most work writes to.
	WarmUp string
	// User replaces the default one.
	User string
	// Docker is as in guest.Defaults.
	Docker  bool
	Startup Startup
	Env     map[string]string
	// MemoryMiB replaces the default.
	MemoryMiB int
}

// TemplateSpec is all that a template's snapshot is made from.
type TemplateSpec struct {
	// Image is the path of the root file system.
	Image    string
	Defaults guest.Defaults
	Startup  Startup
	// Entrypoint runs in the sandbox itself, with that sandbox's variables, volumes and network. It is in no template's snapshot.
	Entrypoint Startup
	// A request takes these two unless it has its own. Startup runs under Egress.
	Resources Resources
	Egress    Egress

	// BuiltIn is set for the server's own templates. Only those have the other two, as in Template.
	BuiltIn         bool
	Preload, WarmUp string
}

// StartsPrograms reports whether anything runs before the template's snapshot is taken, besides an interpreter.
func (s TemplateSpec) StartsPrograms() bool {
	return s.Startup.IsSet() || s.Defaults.Docker
}

// CheckStartup refuses a start-up that could not run.
func (s TemplateSpec) CheckStartup() error {
	hasCommand := s.Startup.Command != "" || s.Startup.ReadyCommand != "" || s.Startup.UseEntrypoint
	if s.Startup.Copies && !hasCommand && !s.Defaults.Docker {
		return errdefs.Field("start.copies", "needs a start command; give one, or leave this out")
	}
	if err := s.Entrypoint.check(); err != nil {
		return err
	}
	return s.Startup.check()
}

// StartTimeout is how long Docker, the stack and the start command may take together.
func (s TemplateSpec) StartTimeout() time.Duration {
	timeout := s.Startup.Timeout()
	if s.Defaults.Docker {
		timeout += DockerStartTimeout
	}
	if s.Defaults.Stack != nil {
		timeout += DockerLoadTimeout + s.Startup.StackTimeout()
	}
	return timeout
}

// Startup is what runs before a template's snapshot is taken. Each probe that is set must succeed.
type Startup struct {
	Command string `json:"command,omitempty"`
	// ReadyPort must take a connection. With ReadyPath it must answer a GET with a status below 400.
	ReadyPort    int    `json:"ready_port,omitempty"`
	ReadyPath    string `json:"ready_path,omitempty"`
	ReadyCommand string `json:"ready_command,omitempty"`
	TimeoutMS    int    `json:"timeout_ms,omitempty"`
	// Copies has all sandboxes share one run, even if that leaves programs running.
	Copies bool `json:"copies,omitempty"`

	// UseEntrypoint asks a build to fill in the other fields from its ENTRYPOINT, CMD and HEALTHCHECK. The build then clears it.
	UseEntrypoint bool `json:"use_entrypoint,omitempty"`
	// Argv and ReadyArgv, if set, run in place of Command and ReadyCommand, and need no shell. Those two then say the same as lines.
	Argv      Argv `json:"argv,omitzero"`
	ReadyArgv Argv `json:"ready_argv,omitzero"`
	// ProbeTimeoutMS, if set, limits each run of the ready command.
	ProbeTimeoutMS int `json:"probe_timeout_ms,omitempty"`
}

// How long a template may take to become ready.
const (
	DefaultStartupTimeout = time.Minute
	MaxStartupTimeout     = 10 * time.Minute
	DefaultStackTimeout   = 5 * time.Minute
	DockerStartTimeout    = 5 * time.Minute
	DockerLoadTimeout     = 20 * time.Minute
)

var validPath = lazyregexp.New(`^/[!-~]{0,999}$`)

// IsSet reports whether there is anything to run or to probe.
func (s Startup) IsSet() bool {
	return s != Startup{}
}

func (s Startup) check() error {
	if s.ReadyPath != "" && (s.ReadyPort == 0 || !validPath.MatchString(s.ReadyPath)) {
		return errdefs.Field("start.ready_path", "needs ready_port, and must be a path such as /health")
	}
	commands := s.Command + s.ReadyCommand
	if len(commands) > MaxArgumentBytes || strings.ContainsRune(commands, 0) {
		return errdefs.Field("start.command", "is too long, or holds a NUL byte")
	}
	if err := CheckRange("start.ready_port", s.ReadyPort, 0, 65535); err != nil {
		return err
	}
	return CheckRange("start.timeout_ms", s.TimeoutMS, 0, int(MaxStartupTimeout.Milliseconds()))
}

// Timeout is how long the template may take to become ready.
func (s Startup) Timeout() time.Duration {
	return cmp.Or(time.Duration(s.TimeoutMS)*time.Millisecond, DefaultStartupTimeout)
}

// StackTimeout is how long the template's stack may take to come up, before that.
func (s Startup) StackTimeout() time.Duration {
	return cmp.Or(time.Duration(s.TimeoutMS)*time.Millisecond, DefaultStackTimeout)
}

// GuestSetup is what the agent of a machine that boots afresh is told.
func GuestSetup(resources Resources, defaults guest.Defaults) guest.Setup {
	defaults.User = cmp.Or(defaults.User, DefaultUser)
	if resources.GPUs > 0 {
		defaults.Env = withGPUDriver(defaults.Env)
	}
	isMicroVM := resources.Isolation == MicroVM
	return guest.Setup{MaxProcesses: resources.MaxProcesses, Defaults: defaults, HookAllPrograms: isMicroVM, CoverBootID: isMicroVM}
}

// withGPUDriver returns variables under which commands find the libraries and programs that a back end has put there.
func withGPUDriver(given map[string]string) map[string]string {
	const driverDir = "/usr/local/nvidia"
	env := map[string]string{"PATH": guest.DefaultPath}
	maps.Copy(env, given)
	env["PATH"] = strings.TrimPrefix(env["PATH"]+":"+driverDir+"/bin", ":")
	env["LD_LIBRARY_PATH"] = strings.TrimPrefix(env["LD_LIBRARY_PATH"]+":"+driverDir+"/lib64", ":")
	return env
}
