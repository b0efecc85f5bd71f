package sources

import (
	"slices"
	"strings"
	"testing"

	"github.com/moby/buildkit/solver/pb"
	"github.com/moby/buildkit/util/gitutil"

	"ramet/internal/image/build"
	"ramet/internal/sys/errdefs"
)

var (
	firstID  = strings.Repeat("1", 40)
	secondID = strings.Repeat("2", 40)
)

func gitOp(remote, fragment string, more ...string) *pb.SourceOp {
	attributes := map[string]string{
		pb.AttrFullRemoteURL:    remote,
		pb.AttrAuthHeaderSecret: "GIT_AUTH_HEADER",
		pb.AttrAuthTokenSecret:  "GIT_AUTH_TOKEN",
		pb.AttrMountSSHSock:     "default",
	}
	for pair := range slices.Chunk(more, 2) {
		attributes[pair[0]] = pair[1]
	}
	return &pb.SourceOp{Identifier: "git://git.test/app.git#" + fragment, Attrs: attributes}
}

// The loader has no job, so any of these that got as far as a sandbox would panic.
func TestBadSourcesAreRefusedAtOnce(t *testing.T) {
	const remote = "https://git.test/app.git"
	loader := New(nil, Config{Secrets: map[string][]byte{"HTTP_AUTH_TOKEN_lines.test": []byte("one\ntwo")}})
	for want, op := range map[string]*pb.SourceOp{
		`"oci-layout" are not supported`: {Identifier: "oci-layout://store"},
		"its URL is malformed":           {Identifier: "https:///file"},
		"must be sha256:HEX":             {Identifier: "https://ok.test/", Attrs: map[string]string{pb.AttrHTTPChecksum: "sha512:00"}},
		"has a line break":               {Identifier: "https://lines.test/"},
		"repository's URL is malformed":  gitOp("-option@git.test:app.git", ""),
		`"--all" is not the name`:        gitOp(remote, "--all"),
		`"v*" is not the name`:           gitOp(remote, "v*"),
		"a commit's id or its beginning": gitOp(remote, "main", pb.AttrGitChecksum, "sha256:00"),
		"needs a commit's whole id":      gitOp(remote, "main", pb.AttrGitFetchByCommit, "true", pb.AttrGitChecksum, "11"),
		`SSH key with the id "default"`:  gitOp("git@git.test:app.git", ""),
	} {
		_, err := loader.Load(t.Context(), op, build.Step{})
		if !errdefs.Is(err, errdefs.Invalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestAHostsOwnSecretComesFirst(t *testing.T) {
	config := Config{Secrets: map[string][]byte{"GIT_AUTH_HEADER": []byte("Bearer any"), "GIT_AUTH_TOKEN.git.test": []byte("own\n")}}
	for remote, want := range map[string]string{
		"https://git.test/app.git":   "basic eC1hY2Nlc3MtdG9rZW46b3du", // x-access-token:own
		"https://other.test/app.git": "Bearer any",
		"git://git.test/app.git":     "",
	} {
		source, err := config.parseGitSource(gitOp(remote, ""))
		if err != nil || source.authorization.header != want {
			t.Errorf("%s gets %q: %v", remote, source.authorization.header, err)
		}
	}
}

func TestACacheKeyHasTheRulesAndNoCredentials(t *testing.T) {
	keyOf := func(token, password string, step build.Step) string {
		config := Config{Secrets: map[string][]byte{"GIT_AUTH_TOKEN": []byte(token)}}
		source, err := config.parseGitSource(gitOp("https://me:"+password+"@git.test/app.git", firstID))
		if err != nil {
			t.Fatal(err)
		}
		return source.cacheKey(step, revision{id: firstID})
	}
	var narrow build.Step
	narrow.Network.Disabled = true
	if keyOf("a", "a", build.Step{}) != keyOf("b", "b", build.Step{}) {
		t.Error("the key depends on a credential")
	}
	if keyOf("a", "a", build.Step{}) == keyOf("a", "a", narrow) {
		t.Error("the key does not depend on the network's rules")
	}
}

var listing = "warning: redirecting to https://git.test/\n" +
	"ref: refs/heads/main\tHEAD\n" +
	firstID + "\tHEAD\n" +
	secondID + "\trefs/tags/both\n" +
	firstID + "\trefs/heads/both\n" +
	secondID + "\trefs/tags/v1\n" +
	secondID + "\trefs/pull/7/head\n"

func TestFindRevision(t *testing.T) {
	for name, want := range map[string]revision{
		"":               {firstID, "refs/heads/main"},
		"both":           {firstID, "refs/heads/both"},
		"refs/tags/both": {secondID, "refs/tags/both"},
		"v1":             {secondID, "refs/tags/v1"},
		"pull/7/head":    {secondID, "refs/pull/7/head"},
		"missing":        {},
	} {
		if got, _ := findRevision(listing, candidateRefs(name)); got != want {
			t.Errorf("%q is %v", name, got)
		}
	}
}

func FuzzProgramOutput(f *testing.F) {
	f.Add(listing)
	f.Add("0\n200\n\"etag\"\nTue, 14 Nov 2023 22:13:20 GMT\n")
	f.Fuzz(func(t *testing.T, output string) {
		parseResponse(output)
		r, found := findRevision(output, candidateRefs(""))
		isWholeRef := r.ref == "" || strings.HasPrefix(r.ref, "refs/heads/")
		if found && (!gitutil.IsCommitSHA(r.id) || !isWholeRef) {
			t.Errorf("the revision is %v", r)
		}
	})
}
