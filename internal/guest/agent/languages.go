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

// builtInLanguages need no Jupyter kernel.
var builtInLanguages = []string{guest.Python, guest.JavaScript, guest.TypeScript, guest.Bash}

// useDriver makes l start the interpreter of a language.
func (l *launch) useDriver(language string) (err error) {
	const dir = identityDir + "/"
	var script string
	switch language {
	case guest.Python:
		script = "ramet_python.py"
		l.argv = []string{"python3", dir + script}
	case guest.JavaScript, guest.TypeScript:
		script = "ramet_node.cjs"
		l.argv = []string{"node", dir + script, language}
	case guest.Bash:
		script = "ramet_bash.sh"
		l.argv = []string{"bash", "--noediting", "--rcfile", dir + script, "-i"}
		l.stdin = true
	default:
		kernels := jupyterKernels(l.account.home)
		if !slices.Contains(kernels, language) {
			known := slices.Concat(builtInLanguages, kernels)
			return errdefs.Field("language", "%q is none of this sandbox's: %s", language, strings.Join(known, ", "))
		}
		script = "ramet_jupyter.py"
		l.argv = []string{"python3", dir + script, language}
	}
	if err := installScript(script); err != nil {
		return err
	}
	l.program, err = findProgram(l.argv[0], l.env["PATH"], l.dir)
	return err
}

// installScript writes a driver's script at its first use.
func installScript(name string) error {
	source, err := drivers.ReadFile("drivers/" + name)
	if err != nil {
		return err
	}
	target := identityDir + "/" + name
	if versionOf(target).size == int64(len(source)) {
		return nil
	}
	return os.WriteFile(target, source, 0o644)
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
