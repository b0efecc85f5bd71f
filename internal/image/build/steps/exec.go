package steps

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/moby/buildkit/solver/pb"

	"ramet/internal/guest"
	"ramet/internal/guest/executor/plan"
	"ramet/internal/image/build"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// defaultHostname is BuildKit's.
const defaultHostname = "buildkitsandbox"

// execution is one command in its workspace.
type execution struct {
	workspace
	op *pb.ExecOp
	// outputs has the file system of each of the operation's outputs, by its index.
	outputs map[int64]*fileSystem
	// cacheMounts has each cache once, by its key, and cacheOf leads from the operation's mounts to those.
	cacheMounts map[string]*cacheMount
	cacheOf     map[*pb.Mount]*cacheMount
}

// Exec implements build.Runner. Root in a sandbox has all capabilities, so --security changes nothing.
func (r *Runner) Exec(ctx context.Context, op *pb.ExecOp, step build.Step) ([]build.State, error) {
	e := &execution{
		workspace:   workspace{Runner: r, step: step},
		op:          op,
		outputs:     make(map[int64]*fileSystem),
		cacheMounts: make(map[string]*cacheMount),
		cacheOf:     make(map[*pb.Mount]*cacheMount),
	}
	if err := checkSupported(op); err != nil {
		return nil, err
	}
	if err := e.addRoot(); err != nil {
		return nil, err
	}
	if err := e.findCaches(); err != nil {
		return nil, err
	}
	unlock, err := r.caches.lockExclusive(ctx, e.cacheMounts)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if err := e.runWithCaches(ctx); err != nil {
		return nil, err
	}
	return e.results()
}

func checkSupported(op *pb.ExecOp) error {
	for _, device := range op.CdiDevices {
		if !device.Optional {
			return errdefs.New(errdefs.Invalid, "it needs the device %.100q, and a build's steps get no devices", device.Name)
		}
	}
	meta := op.GetMeta()
	if len(meta.GetArgs()) == 0 {
		return errdefs.New(errdefs.Invalid, "it has no command")
	}
	if len(meta.Ulimit)+len(meta.ExtraHosts)+len(meta.ValidExitCodes) > 0 {
		return errdefs.New(errdefs.Invalid, "a build's steps take no ulimits, extra hosts or exit codes")
	}
	return nil
}

func isRoot(mount *pb.Mount) bool { return mount.Dest == pb.RootMount }

func (e *execution) addRoot() error {
	i := slices.IndexFunc(e.op.Mounts, isRoot)
	if i < 0 || e.op.Mounts[i].MountType != pb.MountType_BIND || e.op.Mounts[i].Readonly {
		return errdefs.New(errdefs.Invalid, "it has no root to write to")
	}
	_, err := e.addBind(e.op.Mounts[i])
	return err
}

func (e *execution) addBind(mount *pb.Mount) (*fileSystem, error) {
	state, err := e.input(mount.Input)
	if err != nil {
		return nil, err
	}
	var files *fileSystem
	hasOutput := mount.Output != int64(pb.SkipOutput)
	if mount.Readonly {
		files = e.addReadOnly(state)
	} else {
		files = e.addWritable(state)
		files.isKept = hasOutput
	}
	if hasOutput {
		e.outputs[mount.Output] = files
	}
	return files, nil
}

func (e *execution) findCaches() error {
	for _, mount := range e.op.Mounts {
		if mount.MountType != pb.MountType_CACHE {
			continue
		}
		initial, err := e.input(mount.Input)
		if err != nil {
			return err
		}
		cache := newCacheMount(mount, initial)
		if same := e.cacheMounts[cache.key]; same != nil {
			same.isExclusive = same.isExclusive || cache.isExclusive
			cache = same
		}
		e.cacheMounts[cache.key] = cache
		e.cacheOf[mount] = cache
	}
	return nil
}

// runWithCaches saves the caches even if the command fails, so that the next try need not download everything again.
func (e *execution) runWithCaches(ctx context.Context) error {
	var caches []*cacheMount
	for _, key := range slices.Sorted(maps.Keys(e.cacheMounts)) {
		caches = append(caches, e.cacheMounts[key])
	}
	for _, cache := range caches {
		if err := e.caches.open(ctx, cache, &e.workspace); err != nil {
			return err
		}
	}
	command, err := e.planCommand()
	if err != nil {
		return err
	}
	e.savesAfterFailure = len(caches) > 0
	failure := e.run(ctx, plan.Plan{Root: e.fileSystems[0].dir, Command: command}, e.network())
	for _, cache := range caches {
		if err := e.caches.save(ctx, cache); err != nil {
			return cmp.Or(failure, err)
		}
	}
	return failure
}

// network takes --network=host for the build's own network, since a step never gets more than that.
func (e *execution) network() sandbox.Network {
	if e.op.Network == pb.NetMode_NONE {
		return sandbox.Network{Disabled: true}
	}
	return e.step.Network
}

func (e *execution) results() ([]build.State, error) {
	states := make([]build.State, len(e.outputs))
	for i := range states {
		files := e.outputs[int64(i)]
		if files == nil {
			return nil, errdefs.New(errdefs.Invalid, "the operation lacks its output %d", i)
		}
		states[i] = files.result()
	}
	return states, nil
}

func (e *execution) planCommand() (*plan.Command, error) {
	meta := e.op.Meta
	env, err := e.environment()
	if err != nil {
		return nil, err
	}
	command := &plan.Command{
		Argv:     meta.Args,
		Env:      env,
		LoginEnv: e.step.LoginEnv,
		Dir:      meta.Cwd,
		User:     meta.User,
		Hostname: cmp.Or(meta.Hostname, defaultHostname),
	}
	for _, mount := range e.op.Mounts {
		if isRoot(mount) {
			continue
		}
		planned, isWanted, err := e.planMount(mount)
		if err != nil {
			return nil, err
		}
		if isWanted {
			command.Mounts = append(command.Mounts, planned)
		}
	}
	// A mount comes before those that lie within it.
	slices.SortStableFunc(command.Mounts, func(a, b plan.Mount) int { return cmp.Compare(a.Target, b.Target) })
	return command, nil
}

// planMount does not want the mount of an optional secret that the build lacks.
func (e *execution) planMount(mount *pb.Mount) (planned plan.Mount, isWanted bool, _ error) {
	planned = plan.Mount{Target: path.Clean(mount.Dest), ReadOnly: mount.Readonly}
	if !path.IsAbs(mount.Dest) {
		planned.Target = path.Join("/", e.op.Meta.Cwd, mount.Dest)
	}
	switch mount.MountType {
	case pb.MountType_BIND:
		files, err := e.addBind(mount)
		if err != nil {
			return plan.Mount{}, false, err
		}
		planned.Bind = &plan.Source{Root: files.dir, Path: path.Join("/", mount.Selector)}
		return planned, true, nil
	case pb.MountType_CACHE:
		cache := e.cacheOf[mount]
		planned.Bind = &plan.Source{Root: cache.files.dir, Path: cache.dir}
		return planned, true, nil
	case pb.MountType_TMPFS:
		planned.Tmpfs = &plan.Tmpfs{Bytes: mount.GetTmpfsOpt().GetSize()}
		return planned, true, nil
	case pb.MountType_SECRET:
		options := mount.GetSecretOpt()
		data, found, err := e.secret(options.GetID(), options.GetOptional())
		planned.Secret = &plan.Secret{Access: accessOf(options), Data: data}
		return planned, found, err
	case pb.MountType_SSH:
		options := mount.GetSSHOpt()
		keys, err := e.sshKeys(options)
		planned.SSH = &plan.SSH{Access: accessOf(options), Keys: keys}
		return planned, keys != nil, err
	}
	return plan.Mount{}, false, errdefs.New(errdefs.Invalid, "it has a mount of the unknown type %v", mount.MountType)
}

// fileOptions are those of a secret or of an agent's socket.
type fileOptions interface {
	GetUid() uint32
	GetGid() uint32
	GetMode() uint32
}

func accessOf(options fileOptions) plan.Access {
	return plan.Access{UID: options.GetUid(), GID: options.GetGid(), Mode: options.GetMode()}
}

func (e *execution) secret(id string, isOptional bool) (data []byte, found bool, _ error) {
	data, found = e.secrets.Values[id]
	if !found && !isOptional {
		return nil, false, errdefs.New(errdefs.Invalid, "it requires the secret %.200q, which the build was not given", id)
	}
	return data, found, nil
}

func (e *execution) sshKeys(options *pb.SSHOpt) ([]string, error) {
	id := cmp.Or(options.GetID(), "default")
	keys := e.secrets.SSHKeys[id]
	if keys == nil && !options.GetOptional() {
		return nil, errdefs.New(errdefs.Invalid, "it requires the SSH keys %.200q, which the build was not given", id)
	}
	return keys, nil
}

// environment returns entries of which the later override the earlier.
func (e *execution) environment() ([][]byte, error) {
	entries := []string{"PATH=" + guest.DefaultPath}
	for _, name := range e.network().Secrets {
		entries = append(entries, name+"="+sandbox.SecretPlaceholder)
	}
	entries = append(entries, e.op.Meta.Env...)
	entries = append(entries, proxyVariables(e.op.Meta.ProxyEnv)...)
	for _, variable := range e.op.Secretenv {
		// An optional secret that is missing leaves its variable empty, as in BuildKit.
		data, _, err := e.secret(variable.ID, variable.Optional)
		if err != nil {
			return nil, err
		}
		if bytes.IndexByte(data, 0) >= 0 {
			return nil, errdefs.New(errdefs.Invalid, "the secret %.200q holds a NUL byte, so it can only be mounted as a file", variable.ID)
		}
		entries = append(entries, variable.Name+"="+string(data))
	}
	env := make([][]byte, len(entries))
	for i, entry := range entries {
		env[i] = []byte(entry)
	}
	return env, nil
}

// proxyVariables returns each in capitals and in small letters.
func proxyVariables(proxy *pb.ProxyEnv) (entries []string) {
	for _, variable := range []struct{ name, value string }{
		{"HTTP_PROXY", proxy.GetHttpProxy()},
		{"HTTPS_PROXY", proxy.GetHttpsProxy()},
		{"FTP_PROXY", proxy.GetFtpProxy()},
		{"NO_PROXY", proxy.GetNoProxy()},
		{"ALL_PROXY", proxy.GetAllProxy()},
	} {
		if variable.value != "" {
			entries = append(entries, variable.name+"="+variable.value, strings.ToLower(variable.name)+"="+variable.value)
		}
	}
	return entries
}
