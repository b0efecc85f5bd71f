package sources

import (
	"cmp"
	"context"
	"net/url"
	"strings"

	"ramet/internal/guest"
	"ramet/internal/image/build"
	"ramet/internal/sys/errdefs"
)

const (
	// fetchedPath is the file or the directory that a sandbox fetches. Nothing else leaves the sandbox.
	fetchedPath = "/fetched"
	// privateDir is in memory, so the credentials in it reach no disk.
	privateDir = "/dev/shm/"
	// maxOutputBytes is how much of the end of a program's output is kept.
	maxOutputBytes = 64 << 10
)

// fetchSandbox is the sandbox in which one source is fetched.
type fetchSandbox struct {
	job *build.Job
	id  string
	// env is for all commands.
	env map[string]string
	// hidden has the credentials, which a server could repeat in a message.
	hidden []string
}

func (l *Loader) inSandbox(ctx context.Context, step build.Step, work func(*fetchSandbox) (layerName string, _ error)) (build.State, error) {
	if step.Network.Disabled {
		return nil, errdefs.New(errdefs.Invalid, "the build has no network")
	}
	base, err := l.config.Base(ctx)
	if err != nil {
		return nil, err
	}
	var name string
	err = l.job.InSandbox(ctx, base, guest.Defaults{User: "root", Dir: "/"}, step.Network, func(id string) (err error) {
		name, err = work(&fetchSandbox{job: l.job, id: id})
		return err
	})
	if err != nil {
		return nil, err
	}
	return build.State{name}, nil
}

// writePrivate writes a file in privateDir. Credentials travel so, and never as part of a command.
func (s *fetchSandbox) writePrivate(ctx context.Context, file, content string) error {
	request := guest.FileRequest{Path: file, Mode: new(uint32(0o600))}
	return s.job.Sandboxes.WriteFile(ctx, s.job.Project, s.id, request, strings.NewReader(content))
}

// run returns the end of a program's output, with that of its standard error. An error is not the program's own.
func (s *fetchSandbox) run(ctx context.Context, argv ...string) (output string, succeeded bool, _ error) {
	exit, err := s.job.Sandboxes.Run(ctx, s.job.Project, s.id, guest.Command{Argv: argv, Env: s.env}, func(text string) {
		output += text
		output = output[max(0, len(output)-maxOutputBytes):]
	})
	if err != nil {
		return "", false, cmp.Or(context.Cause(ctx), err)
	}
	if exit.Code != 0 && exit.Detail != "" {
		return "", false, errdefs.New(errdefs.Invalid, "%s ended with code %d: %s", argv[0], exit.Code, exit.Detail)
	}
	return output, exit.Code == 0, nil
}

// hide keeps credentials out of all messages.
func (s *fetchSandbox) hide(credentials ...string) {
	for _, credential := range credentials {
		if credential != "" {
			s.hidden = append(s.hidden, credential)
		}
	}
}

// hideAuthorization also hides the header without its scheme, which is another text than the secret if it is encoded.
func (s *fetchSandbox) hideAuthorization(a authorization) {
	_, encoded, _ := strings.Cut(a.header, " ")
	s.hide(a.header, encoded, a.value)
}

// hideLogin hides the password of a URL, or its user if that is all it has.
func (s *fetchSandbox) hideLogin(login *url.Userinfo) {
	password, _ := login.Password()
	s.hide(cmp.Or(password, login.Username()))
}

// message makes the end of a program's output fit for an error.
func (s *fetchSandbox) message(output string) string {
	const maxBytes = 1000
	for _, credential := range s.hidden {
		output = strings.ReplaceAll(output, credential, "***")
	}
	output = strings.Join(strings.Fields(output), " ")
	return strings.ToValidUTF8(output[max(0, len(output)-maxBytes):], "")
}
