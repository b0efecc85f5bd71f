package agent

import (
	"embed"
	"os"
	"slices"
	"strings"

	"ramet/internal/guest"
	"ramet/internal/sys/errdefs"
)

//go:embed drivers/*.py drivers/*.cjs drivers/*.sh
var drivers embed.FS

// useDriver makes l start the interpreter of a language.
func (l *launch) useDriver(language string) (err error) {
	switch language {
	case guest.Python:
		l.argv = []string{"python3", "ramet_python.py"}
	case guest.JavaScript, guest.TypeScript:
		l.argv = []string{"node", "ramet_node.cjs", language}
	case guest.Bash:
		l.argv, l.stdin = []string{"bash", "--noediting", "--rcfile", "ramet_bash.sh", "-i"}, true
	default:
		kernels := jupyterKernels(l.account.home)
		if !slices.Contains(kernels, language) {
			known := append([]string{guest.Python, guest.JavaScript, guest.TypeScript, guest.Bash}, kernels...)
			return errdefs.Field("language", "%q is none of this sandbox's: %s", language, strings.Join(known, ", "))
		}
		l.argv = []string{"python3", "ramet_jupyter.py", language}
	}
	for i, word := range l.argv {
		if source, missing := drivers.ReadFile("drivers/" + word); missing == nil {
			l.argv[i] = identityDir + "/" + word
			if versionOf(l.argv[i]).size != int64(len(source)) {
				err = os.WriteFile(l.argv[i], source, 0o644)
			}
			break
		}
	}
	if err != nil {
		return err
	}
	l.program, err = findProgram(l.argv[0], l.env["PATH"], l.dir)
	return err
}

func jupyterKernels(home string) (names []string) {
	for _, prefix := range []string{home + "/.local", "/usr/local", "/usr"} {
		entries, _ := os.ReadDir(prefix + "/share/jupyter/kernels") // Most are missing.
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
	}
	return names
}
