package sources

import (
	"cmp"
	"context"
	"crypto/sha256"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/util/gitutil"

	"ramet/internal/sys/errdefs"
)

const (
	gitConfigPath = privateDir + "gitconfig"
	sshKeyPath    = privateDir + "key"
)

// gitConfig is the part of the configuration that all checkouts share. A submodule can name only another server.
const gitConfig = `
[init]
	defaultBranch = master
[advice]
	detachedHead = false
[protocol "file"]
	allow = never
[http]
	lowSpeedLimit = 1
	lowSpeedTime = 60
[gc]
	auto = 0
`

// sshCommand trusts the key that a server shows first, as BuildKit does.
const sshCommand = "ssh -o BatchMode=yes -o LogLevel=ERROR -o StrictHostKeyChecking=accept-new -o ConnectTimeout=30 -o ServerAliveInterval=20"

// git checks out one source in a sandbox.
type git struct {
	box    *fetchSandbox
	source gitSource
}

func newGit(ctx context.Context, box *fetchSandbox, source gitSource) (git, error) {
	box.env = map[string]string{"GIT_CONFIG_GLOBAL": gitConfigPath, "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
	box.hideAuthorization(source.authorization)
	box.hideLogin(source.login)
	ssh := sshCommand
	for i, key := range source.sshKeys {
		file := sshKeyPath + strconv.Itoa(i)
		if err := box.writePrivate(ctx, file, key+"\n"); err != nil {
			return git{}, err
		}
		ssh += " -i " + file
	}
	box.env["GIT_SSH_COMMAND"] = ssh
	return git{box: box, source: source}, box.writePrivate(ctx, gitConfigPath, gitConfig+source.credentialsConfig())
}

// credentialsConfig keeps the credentials out of the repository's own configuration, which may become part of a layer.
func (s gitSource) credentialsConfig() string {
	var config string
	if header := s.authorization.header; header != "" {
		config += "[http " + quoted(s.headerScope()) + "]\n\textraHeader = " + quoted("Authorization: "+header) + "\n"
	}
	if remote, err := url.Parse(s.remote); err == nil && s.login != nil {
		server := url.URL{Scheme: remote.Scheme, Host: remote.Host, Path: "/"}
		withLogin := server
		withLogin.User = s.login
		config += "[url " + quoted(withLogin.String()) + "]\n\tinsteadOf = " + quoted(server.String()) + "\n"
	}
	return config
}

// headerScope returns the URLs that get the Authorization header. As in BuildKit, only on GitHub do submodules get it too.
func (s gitSource) headerScope() string {
	for _, prefix := range []string{"https://github.com/", "https://www.github.com/"} {
		if strings.HasPrefix(s.remote, prefix) {
			return prefix
		}
	}
	return s.remote
}

// run returns git's output. If git fails, the error has the end of that output.
func (g git) run(ctx context.Context, arguments ...string) (string, error) {
	output, succeeded, err := g.box.run(ctx, append([]string{"git"}, arguments...)...)
	if err != nil {
		return "", err
	}
	if succeeded {
		return output, nil
	}
	code := errdefs.Invalid
	if strings.Contains(output, "No space left on device") {
		code = errdefs.NoSpace
	}
	return output, errdefs.New(code, "git: %s", g.box.message(output))
}

func (g git) inRepository(ctx context.Context, arguments ...string) (string, error) {
	return g.run(ctx, append([]string{"-C", fetchedPath}, arguments...)...)
}

func (g git) resolve(ctx context.Context) (revision, error) {
	if pinned, isPinned := g.source.pinned(); isPinned {
		return pinned, nil
	}
	candidates := candidateRefs(g.source.ref)
	listing, err := g.run(ctx, append([]string{"ls-remote", "--symref", "--", g.source.remote}, candidates...)...)
	if err != nil {
		return revision{}, err
	}
	resolved, found := findRevision(listing, candidates)
	if !found {
		return revision{}, errdefs.New(errdefs.Invalid, "the repository has no branch or tag %.200q, and a commit needs its whole id", cmp.Or(g.source.ref, "HEAD"))
	}
	return resolved, nil
}

// checkOut leaves the files in fetchedPath. It returns what it has fetched, since a ref may have moved meanwhile.
func (g git) checkOut(ctx context.Context, wanted revision) (revision, error) {
	if err := g.makeRepository(ctx, wanted); err != nil {
		return revision{}, err
	}
	fetched, err := g.fetch(ctx, wanted)
	if err != nil {
		return revision{}, err
	}
	if err := g.verify(ctx, fetched); err != nil {
		return revision{}, err
	}
	if _, err := g.inRepository(ctx, "checkout", "--quiet", "--detach", fetched.id); err != nil {
		return revision{}, err
	}
	if err := g.addSubmodules(ctx); err != nil {
		return revision{}, err
	}
	if err := g.checkSubdir(ctx); err != nil {
		return revision{}, err
	}
	return fetched, g.tidy(ctx)
}

func (g git) makeRepository(ctx context.Context, wanted revision) error {
	format := "sha1"
	if len(wanted.id) == 2*sha256.Size {
		format = "sha256"
	}
	if _, err := g.run(ctx, "init", "--quiet", "--object-format="+format, fetchedPath); err != nil {
		return err
	}
	_, err := g.inRepository(ctx, "remote", "add", "--", "origin", g.source.remote)
	return err
}

func (g git) fetch(ctx context.Context, wanted revision) (revision, error) {
	if _, isPinned := g.source.pinned(); isPinned || wanted.ref == "" {
		return wanted, g.fetchCommit(ctx, wanted)
	}
	if err := g.fetchShallow(ctx, wanted.ref+":"+wanted.ref); err != nil {
		return revision{}, err
	}
	id, err := g.idOf(ctx, wanted.ref)
	return revision{id: id, ref: wanted.ref}, err
}

// fetchCommit fetches all branches and tags from a server that does not serve a commit by its id.
func (g git) fetchCommit(ctx context.Context, wanted revision) error {
	err := g.fetchShallow(ctx, wanted.id)
	if errdefs.Is(err, errdefs.Invalid) {
		_, err = g.inRepository(ctx, "fetch", "--quiet", "--no-recurse-submodules", "--tags", "origin")
	}
	if err != nil {
		return err
	}
	if _, err := g.idOf(ctx, wanted.id+"^{commit}"); errdefs.Is(err, errdefs.Invalid) {
		return errdefs.New(errdefs.Invalid, "the repository has no commit %s", wanted.id)
	}
	if wanted.ref == "" {
		return nil
	}
	_, err = g.inRepository(ctx, "update-ref", wanted.ref, wanted.id)
	return err
}

func (g git) fetchShallow(ctx context.Context, refspec string) error {
	command := []string{"fetch", "--quiet", "--no-recurse-submodules", "--no-tags", "--update-head-ok", "--refmap="}
	return g.runShallow(ctx, command, "--", "origin", refspec)
}

// runShallow asks for the last commit alone, and for the whole history only from a server that cannot leave it out.
func (g git) runShallow(ctx context.Context, command []string, operands ...string) error {
	output, err := g.inRepository(ctx, slices.Concat(command, []string{"--depth=1"}, operands)...)
	if err != nil && strings.Contains(output, "shallow") {
		_, err = g.inRepository(ctx, slices.Concat(command, operands)...)
	}
	return err
}

func (g git) idOf(ctx context.Context, name string) (string, error) {
	output, err := g.inRepository(ctx, "rev-parse", "--verify", "--end-of-options", name)
	if err != nil {
		return "", err
	}
	id := strings.TrimSpace(output)
	if !gitutil.IsCommitSHA(id) {
		return "", errdefs.New(errdefs.Invalid, "git: %s", g.box.message(output))
	}
	return id, nil
}

// verify compares the checksum with the objects that have arrived, and not with what the remote says about them.
func (g git) verify(ctx context.Context, fetched revision) error {
	if strings.HasPrefix(fetched.id, g.source.checksum) {
		return nil
	}
	commit, err := g.idOf(ctx, fetched.id+"^{commit}")
	if err != nil {
		return err
	}
	if !strings.HasPrefix(commit, g.source.checksum) {
		return errdefs.New(errdefs.Invalid, "the commit is %s, which does not match the checksum %s", commit, g.source.checksum)
	}
	return nil
}

func (g git) addSubmodules(ctx context.Context) error {
	if g.source.skipsSubmodules {
		return nil
	}
	return g.runShallow(ctx, []string{"submodule", "--quiet", "update", "--init", "--recursive"})
}

// checkSubdir refuses a path with a link in it, since that could lead to the credentials.
func (g git) checkSubdir(ctx context.Context) error {
	if g.source.subdir == "/" {
		return nil
	}
	dir := path.Join(fetchedPath, g.source.subdir)
	resolved, succeeded, err := g.box.run(ctx, "realpath", "--canonicalize-existing", dir+"/")
	if err != nil {
		return err
	}
	if !succeeded || resolved != dir+"\n" {
		return errdefs.New(errdefs.Invalid, "the repository has no directory %.200q", g.source.subdir[1:])
	}
	return nil
}

// tidy removes the repository unless it is to be kept. One that is kept loses its notes on how it was fetched.
func (g git) tidy(ctx context.Context) error {
	const gitDir = fetchedPath + "/.git"
	unwanted := gitDir
	if g.source.keepsGitDir {
		unwanted = gitDir + "/FETCH_HEAD"
		if _, err := g.inRepository(ctx, "reflog", "expire", "--all", "--expire=now"); err != nil {
			return err
		}
	}
	output, succeeded, err := g.box.run(ctx, "rm", "-rf", unwanted)
	if err != nil {
		return err
	}
	if !succeeded {
		return errdefs.New(errdefs.GuestFailed, "%s", g.box.message(output))
	}
	return nil
}
