package e2b

import (
	"cmp"
	_ "embed"
	"fmt"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"ramet/internal/api"
	"ramet/internal/image/template"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// These do what E2B's builder does to every image.
var (
	//go:embed scripts/provision.sh
	provisionScript string
	//go:embed scripts/add-user.sh
	addUserScript string
)

// E2B's names for what comes before and after the steps.
const baseStep, lastStep = "base", "finalize"

type step struct {
	Type      string   `json:"type"`
	Args      []string `json:"args"`
	FilesHash string   `json:"filesHash"`
	Force     bool     `json:"force"`
}

type recipe struct {
	FromImage    string `json:"fromImage"`
	FromTemplate string `json:"fromTemplate"`
	Registry     *struct {
		Type               string `json:"type"`
		Username           string `json:"username"`
		Password           string `json:"password"`
		ServiceAccountJSON string `json:"serviceAccountJson"`
	} `json:"fromImageRegistry"`
	Force    bool   `json:"force"`
	Steps    []step `json:"steps"`
	StartCmd string `json:"startCmd"`
	ReadyCmd string `json:"readyCmd"`
}

// label says which of the caller's steps one of ours belongs to.
type label struct{ step, title string }

// plan is a recipe as Ramet builds it.
type plan struct {
	template.Request
	labels []label
	// user is the one that steps run as, so far.
	user       string
	hasWorkDir bool
	current    label
}

func (p *plan) add(steps ...template.Step) {
	for _, s := range steps {
		p.Steps, p.labels = append(p.Steps, s), append(p.labels, p.current)
	}
}

func (p *plan) runAs(user, line string) {
	if user == p.user {
		p.add(template.Step{Run: line})
	} else {
		p.add(template.Step{User: user}, template.Step{Run: line}, template.Step{User: p.user})
	}
}

func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// inLoginShell runs a line as E2B does, with bash if there is one.
func inLoginShell(line string) string {
	return `s=/bin/bash; [ -x $s ] || s=/bin/sh; exec $s -l -c ` + quote(line)
}

func (h *Handler) planOf(c *api.Call, r recipe, request template.Request) (p plan, err error) {
	p = plan{Request: request, current: label{baseStep, "Adding the user, and the tools that are missing"}}
	p.NoCache, p.Pull, p.Access = r.Force, r.Force, sandbox.Access{Admin: c.Admin}
	if (r.FromImage == "") == (r.FromTemplate == "") {
		return p, errdefs.Field("fromImage", "give either this or fromTemplate")
	} else if r.FromImage != "" {
		err = p.fromImage(r)
	} else {
		err = h.fromTemplate(c, &p, r.FromTemplate)
	}
	for i := 0; err == nil && i < len(r.Steps); i++ {
		s := r.Steps[i]
		if p.current = (label{strconv.Itoa(i + 1), fmt.Sprintf("%s %.200s", s.Type, strings.Join(s.Args, " "))}); s.Force && p.FreshFrom == 0 {
			p.FreshFrom = len(p.Steps) + 1
		}
		err = p.addStep(s)
	}
	if r.StartCmd != "" || r.ReadyCmd != "" {
		p.Startup = startupOf(r.StartCmd, r.ReadyCmd)
	}
	return p, err
}

func (p *plan) fromImage(r recipe) error {
	p.From, p.user, p.AtHome = r.FromImage, sandbox.DefaultUser, true
	p.add(template.Step{User: "root"}, template.Step{Run: "set -- " + p.user + "\n" + provisionScript + addUserScript}, template.Step{User: p.user})
	if r.Registry == nil {
		return nil
	}
	login := sandbox.Credential{Username: r.Registry.Username, Password: r.Registry.Password}
	if r.Registry.Type == "gcp" {
		login = sandbox.Credential{Username: "_json_key", Password: r.Registry.ServiceAccountJSON}
	}
	reference, err := name.ParseReference(r.FromImage)
	if err != nil {
		return errdefs.Field("fromImage", "%.300s", err)
	}
	p.Access.Credentials = map[string]sandbox.Credential{reference.Context().RegistryStr(): login}
	return nil
}

func (h *Handler) fromTemplate(c *api.Call, p *plan, text string) error {
	base, snapshot, err := h.origin(c, text)
	if snapshot != "" {
		return api.Unsupported("fromTemplate", "it names a snapshot, on which nothing can be built")
	}
	record, _ := h.Templates.Get(c.Project, base) // A built-in one has no record.
	p.From, p.user, p.Startup = "template:"+base, cmp.Or(record.Defaults.User, sandbox.DefaultUser), record.Startup
	p.AtHome, p.hasWorkDir = record.Defaults.Dir == "", record.Defaults.Dir != ""
	return err
}

var validUser = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_.-]{0,31}$`)

func (p *plan) addStep(s step) error {
	args := append(s.Args, "", "", "", "")
	switch kind := strings.ToUpper(s.Type); {
	case kind == "RUN" && args[0] != "":
		p.runAs(cmp.Or(args[1], p.user), inLoginShell(args[0]))
	case kind == "COPY" && args[0] != "" && args[1] != "" && validHash.MatchString(s.FilesHash):
		source, to := args[0], args[1]
		if i := strings.IndexAny(source, "*?[{"); i >= 0 { // The client has sent just what matches.
			source, to = path.Dir(source[:i]+"x"), strings.TrimSuffix(to, "/")+"/"
		}
		if !p.hasWorkDir && !path.IsAbs(to) {
			to = map[bool]string{false: "/home/" + p.user, true: "/root"}[p.user == "root"] + "/" + to
		}
		p.add(template.Step{Copy: []string{source}, To: to, Upload: s.FilesHash, Owner: cmp.Or(args[2], p.user), Mode: args[3]})
	case kind == "ENV" && len(s.Args)%2 == 0:
		for i := 0; i < len(s.Args); i += 2 {
			p.add(template.Step{Env: map[string]string{args[i]: args[i+1]}})
		}
	case kind == "WORKDIR" && args[0] != "":
		p.hasWorkDir = true
		p.add(template.Step{WorkDir: args[0]})
	case kind == "USER" && args[0] != "":
		if user := args[0]; user != "root" && user != sandbox.DefaultUser && validUser.MatchString(user) {
			p.runAs("root", "set -- "+user+"\n"+addUserScript)
		}
		p.user = args[0]
		p.add(template.Step{User: p.user})
	default:
		return errdefs.Field("steps", "step %s is not a whole RUN, COPY, ENV, WORKDIR or USER: %.100q", p.current.step, s.Type)
	}
	return nil
}

// waitForPort is what the clients' helper of that name sends. It needs ss, which few images have.
var waitForPort = regexp.MustCompile(`^(?:\[ -n "\$\(ss -Htuln sport = :(\d{1,5})\)" \]|ss -tuln \| grep :(\d{1,5}))$`)

func startupOf(start, ready string) sandbox.Startup {
	s := sandbox.Startup{TimeoutMS: int(sandbox.MaxStartupTimeout.Milliseconds())}
	if start != "" {
		s.Command = inLoginShell(start)
	}
	if match := waitForPort.FindStringSubmatch(ready); match != nil {
		s.ReadyPort, _ = strconv.Atoi(match[1] + match[2]) // It has only digits.
	} else if ready != "" {
		s.ReadyCommand = inLoginShell(ready)
	}
	return s
}
