package sources

import (
	"context"
	"encoding/base64"
	"io"
	"net/url"
	"path"
	"regexp"
	"strings"
	"unicode"

	"github.com/moby/buildkit/solver/pb"
	"github.com/moby/buildkit/util/gitutil"

	"ramet/internal/guest"
	"ramet/internal/image/build"
	"ramet/internal/sys/errdefs"
)

// gitSource is a repository to check out.
type gitSource struct {
	// remote is the URL without its login, unless it is one for SSH.
	remote string
	login  *url.Userinfo
	// ref is a branch, a tag, a whole ref or a commit's id. It is empty for the default branch.
	ref string
	// subdir is clean and absolute, with the repository's top as its root.
	subdir string
	// checksum is empty, or the beginning of the id of the commit or of its tag.
	checksum string

	keepsGitDir, skipsSubmodules bool
	// fetchesByCommit says that the checksum is fetched, and that ref is only its name.
	fetchesByCommit bool

	authorization authorization
	sshKeys       []string
}

var validGitChecksum = regexp.MustCompile(`^[0-9a-f]{0,64}$`)

func (c Config) parseGitSource(op *pb.SourceOp) (gitSource, error) {
	_, fragment, _ := strings.Cut(op.Identifier, "#")
	ref, subdir, _ := strings.Cut(fragment, ":")
	source := gitSource{
		remote:          op.Attrs[pb.AttrFullRemoteURL],
		ref:             ref,
		subdir:          path.Join("/", subdir),
		checksum:        strings.ToLower(op.Attrs[pb.AttrGitChecksum]),
		keepsGitDir:     op.Attrs[pb.AttrKeepGitDir] == "true",
		skipsSubmodules: op.Attrs[pb.AttrGitSkipSubmodules] == "true",
		fetchesByCommit: op.Attrs[pb.AttrGitFetchByCommit] == "true",
	}
	if err := source.check(); err != nil {
		return gitSource{}, err
	}
	parsed, err := gitutil.ParseURL(source.remote)
	if err != nil {
		return gitSource{}, errdefs.New(errdefs.Invalid, "the repository's URL is malformed")
	}
	switch parsed.Scheme {
	case gitutil.SSHProtocol:
		id := op.Attrs[pb.AttrMountSSHSock]
		source.sshKeys = c.SSHKeys[id]
		if source.sshKeys == nil {
			return gitSource{}, errdefs.New(errdefs.Invalid, "the build has no SSH key with the id %.200q", id)
		}
	case gitutil.HTTPProtocol, gitutil.HTTPSProtocol:
		if err := c.addHTTPCredentials(&source, op.Attrs); err != nil {
			return gitSource{}, err
		}
	}
	return source, nil
}

// check refuses what git would take for an option, a pattern or another part of a refspec.
func (s gitSource) check() error {
	if strings.HasPrefix(s.remote, "-") || strings.ContainsFunc(s.remote+s.subdir, unicode.IsControl) {
		return errdefs.New(errdefs.Invalid, "the repository's URL is malformed")
	}
	if strings.HasPrefix(s.ref, "-") || strings.ContainsAny(s.ref, ` *?[\^~`) || strings.ContainsFunc(s.ref, unicode.IsControl) {
		return errdefs.New(errdefs.Invalid, "%.200q is not the name of a ref", s.ref)
	}
	if !validGitChecksum.MatchString(s.checksum) {
		return errdefs.New(errdefs.Invalid, "the checksum of a repository must be a commit's id or its beginning, and %.80q is not", s.checksum)
	}
	if s.fetchesByCommit && !gitutil.IsCommitSHA(s.ref) && !gitutil.IsCommitSHA(s.checksum) {
		return errdefs.New(errdefs.Invalid, "fetch-by-commit needs a commit's whole id as its checksum")
	}
	return nil
}

func (c Config) addHTTPCredentials(source *gitSource, attributes map[string]string) error {
	remote, err := url.Parse(source.remote)
	if err != nil {
		return errdefs.New(errdefs.Invalid, "the repository's URL is malformed")
	}
	source.login = remote.User
	remote.User = nil
	source.remote = remote.String()

	headerID := attributes[pb.AttrAuthHeaderSecret]
	tokenID := attributes[pb.AttrAuthTokenSecret]
	source.authorization, err = c.findAuthorization(
		authSecret{id: headerID + "." + remote.Host, header: asItIs},
		authSecret{id: tokenID + "." + remote.Host, header: headerOfGitToken},
		authSecret{id: headerID, header: asItIs},
		authSecret{id: tokenID, header: headerOfGitToken},
	)
	return err
}

func headerOfGitToken(token string) string {
	return "basic " + base64.StdEncoding.EncodeToString([]byte("x-access-token:"+token))
}

// pinned returns the revision of a source that names its commit, so that the remote need not be asked.
func (s gitSource) pinned() (_ revision, isPinned bool) {
	switch {
	case gitutil.IsCommitSHA(s.ref):
		return revision{id: s.ref}, true
	case !s.fetchesByCommit:
		return revision{}, false
	case s.ref == "" || strings.HasPrefix(s.ref, "refs/"):
		return revision{id: s.checksum, ref: s.ref}, true
	}
	return revision{id: s.checksum, ref: "refs/heads/" + s.ref}, true
}

// cacheKey includes the checksum, so a cached checkout is one that was checked against it.
func (s gitSource) cacheKey(step build.Step, r revision) string {
	return cacheKey(step, "git", s.remote, r.id, r.ref, s.subdir, s.checksum, s.keepsGitDir, s.skipsSubmodules, s.authorization.secretID)
}

// loadRepository returns a checkout. It fetches the repository unless the cache has the commit that the ref stands for.
func (l *Loader) loadRepository(ctx context.Context, op *pb.SourceOp, step build.Step) (build.State, error) {
	source, err := l.config.parseGitSource(op)
	if err != nil {
		return nil, err
	}
	if wanted, isPinned := source.pinned(); isPinned {
		if state, found := l.cached(source.cacheKey(step, wanted), step); found {
			return state, nil
		}
	}
	return l.inSandbox(ctx, step, func(box *fetchSandbox) (string, error) {
		client, err := newGit(ctx, box, source)
		if err != nil {
			return "", err
		}
		wanted, err := client.resolve(ctx)
		if err != nil {
			return "", err
		}
		if state, found := l.cached(source.cacheKey(step, wanted), step); found {
			return state[0], nil
		}
		fetched, err := client.checkOut(ctx, wanted)
		if err != nil {
			return "", err
		}
		name, err := l.storeDirectory(ctx, box, path.Join(fetchedPath, source.subdir))
		if err != nil {
			return "", err
		}
		l.job.Pins.CacheStep(source.cacheKey(step, fetched), name)
		return name, nil
	})
}

func (l *Loader) storeDirectory(ctx context.Context, box *fetchSandbox, dir string) (layerName string, _ error) {
	files, err := l.job.Sandboxes.OpenFiles(ctx, l.job.Project, box.id)
	if err != nil {
		return "", err
	}
	packed, err := files.Pack(ctx, guest.FileRequest{Path: dir})
	if err != nil {
		return "", err
	}
	defer packed.Close()
	return l.job.UnpackOutputOf(ctx, func(w io.Writer) error {
		_, err := io.Copy(w, packed)
		return err
	})
}
