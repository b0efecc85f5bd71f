package e2b

import (
	"cmp"
	_ "embed"
	"fmt"
	"path"
	"regexp"
	"slices"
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
	// labels has an element for each of the request's steps.
	labels []label
	// user is the one that steps run as, so far.
	user       string
	hasWorkDir bool
	// current is the label of the steps that are added next.
	current label
}

func (p *plan) add(steps ...template.Step) {
	for _, s := range steps {
		p.Steps = append(p.Steps, s)
		p.labels = append(p.labels, p.current)
	}
}

func (p *plan) runAs(user, line string) {
	if user == p.user {
		p.add(template.Step{Run: line})
		return
	}
	p.add(template.Step{User: user}, template.Step{Run: line}, template.Step{User: p.user})
}

func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// inLoginShell runs a line as E2B does, with bash if there is one.
func inLoginShell(line string) string {
	return `s=/bin/bash; [ -x $s ] || s=/bin/sh; exec $s -l -c ` + quote(line)
}

// readPlan reads a recipe from the request's body, and completes a build's request with it.
func (h buildRoutes) readPlan(c *api.Call, request template.Request) (plan, error) {
	var r recipe
	if err := c.Decode(&r); err != nil {
		return plan{}, err
	}
	p := plan{Request: request, current: label{step: baseStep, title: "Adding the user, and the tools that are missing"}}
	p.NoCache = r.Force
	p.Pull = r.Force
	p.Access = sandbox.Access{Admin: c.Admin}
	if err := h.addBase(c, &p, r); err != nil {
		return plan{}, err
	}
	for i, s := range r.Steps {
		p.current = label{step: strconv.Itoa(i + 1), title: fmt.Sprintf("%s %.200s", s.Type, strings.Join(s.Args, " "))}
		if s.Force && p.FreshFrom == 0 {
			p.FreshFrom = len(p.Steps) + 1
		}
		if err := p.addStep(s); err != nil {
			return plan{}, err
		}
	}
	if r.StartCmd != "" || r.ReadyCmd != "" {
		p.Startup = startupOf(r.StartCmd, r.ReadyCmd)
	}
	return p, nil
}

func (h buildRoutes) addBase(c *api.Call, p *plan, r recipe) error {
	if (r.FromImage == "") == (r.FromTemplate == "") {
		return errdefs.Field("fromImage", "give either this or fromTemplate")
	}
	if r.FromImage != "" {
		return p.fromImage(r)
	}
	return h.fromTemplate(c, p, r.FromTemplate)
}

func (p *plan) fromImage(r recipe) error {
	p.From = r.FromImage
	p.user = sandbox.DefaultUser
	p.AtHome = true
	p.runAs("root", "set -- "+p.user+"\n"+provisionScript+addUserScript)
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

func (h buildRoutes) fromTemplate(c *api.Call, p *plan, text string) error {
	base, snapshot, err := h.origin(c, text)
	if err != nil {
		return err
	}
	if snapshot != "" {
		return api.Unsupported("fromTemplate", "it names a snapshot, on which nothing can be built")
	}
	record, _ := h.Templates.Get(c.Project, base) // A built-in template has no record.
	p.From = "template:" + base
	p.user = cmp.Or(record.Defaults.User, sandbox.DefaultUser)
	p.Startup = record.Startup
	p.hasWorkDir = record.Defaults.Dir != ""
	p.AtHome = !p.hasWorkDir
	return nil
}

var validUser = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_.-]{0,31}$`)

func (p *plan) addStep(s step) error {
	args := append(s.Args, "", "", "", "") // A missing argument reads as empty.
	kind := strings.ToUpper(s.Type)
	switch {
	case kind == "RUN" && args[0] != "":
		p.runAs(cmp.Or(args[1], p.user), inLoginShell(args[0]))
	case kind == "COPY" && args[0] != "" && args[1] != "" && validHash.MatchString(s.FilesHash):
		source, destination := p.copyPaths(args[0], args[1])
		p.add(template.Step{Copy: []string{source}, To: destination, Upload: s.FilesHash, Owner: cmp.Or(args[2], p.user), Mode: args[3]})
	case kind == "ENV" && len(s.Args)%2 == 0:
		if len(s.Args) > 0 {
			p.add(template.Step{Env: variablesOf(s.Args)})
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

// rootsVariables are set in root's shell, in which E2B expands the values of an ENV whoever the user is.
var rootsVariables = map[string]string{"HOME": "/root", "PWD": "/root", "USER": "root", "LOGNAME": "root"}

var variableUse = regexp.MustCompile(`\$\w+|\$\{\w+\}`)

// variablesOf translates the names and values of an ENV.
func variablesOf(pairs []string) map[string]string {
	variables := make(map[string]string)
	for pair := range slices.Chunk(pairs, 2) {
		variables[pair[0]] = variableUse.ReplaceAllStringFunc(pair[1], withRootsDefault)
	}
	return variables
}

func withRootsDefault(use string) string {
	variable := strings.Trim(use, "${}")
	if value, found := rootsVariables[variable]; found {
		return "${" + variable + ":-" + value + "}"
	}
	return use
}

// copyPaths translates the source and the destination of a COPY.
func (p *plan) copyPaths(source, destination string) (string, string) {
	if i := strings.IndexAny(source, "*?[{"); i >= 0 { // The client has sent only the files that match.
		source = path.Dir(source[:i] + "x")
		destination = strings.TrimSuffix(destination, "/") + "/"
	}
	if p.hasWorkDir || path.IsAbs(destination) {
		return source, destination
	}
	if p.user == "root" {
		return source, "/root/" + destination
	}
	return source, "/home/" + p.user + "/" + destination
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
