package fsdiff

import (
	"path"
	"slices"
	"strings"
)

// A hook is a file or a directory that an interpreter, a shell or a test runner reads without being asked to.
// Whoever writes one can change a verdict without any test calling its code.

// hookNames are hooks in any directory.
var hookNames = slices.Concat(
	// Python
	[]string{"sitecustomize", "sitecustomize.*", "usercustomize", "usercustomize.*", "*._pth", "*.pth", "*.egg-link", "pyvenv.cfg"},
	[]string{"site-packages", "dist-packages", "*.dist-info", "*.egg-info", "__pycache__", "*.pyc", ".ipython"},
	[]string{"conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", ".pytest_cache", ".coveragerc"},
	[]string{"pyproject.toml", "setup.cfg", "setup.py", "tox.ini", "noxfile.py", "unittest.cfg", "nose2.cfg"},
	// JavaScript
	[]string{"node_modules", ".node_modules", ".node_libraries", "package.json", "node.config.json", ".npmrc", ".yarnrc*", ".yarn", ".pnp.*", ".pnpmfile.cjs"},
	[]string{"jest.config.*", "jest.setup.*", "setupTests.*", "__mocks__", "__snapshots__", ".mocharc*", "ava.config.*", "karma.conf.*", "playwright.config.*"},
	[]string{"vite.config.*", "vitest.config.*", "vitest.workspace.*", "vitest.setup.*", "babel.config.*", ".babelrc*", ".swcrc", "tsconfig*.json"},
	[]string{"bunfig.toml", "deno.json", "deno.jsonc"},
	// Other languages
	[]string{"Makefile", "makefile", "GNUmakefile", "go.mod", "go.work", "Cargo.toml", ".cargo", "build.rs", "rust-toolchain*"},
	[]string{".rspec", "spec_helper.rb", "Rakefile", "Gemfile", "phpunit.xml*", ".Rprofile", ".Renviron"},
	[]string{"pom.xml", ".mvn", "mvnw", "build.gradle*", "settings.gradle*", ".gradle", "gradlew"},
	// Shells
	[]string{".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".zshenv", ".zprofile", ".zshrc", ".env", ".envrc", ".gitconfig"},
)

// hookPaths are the system's hooks, which lie at fixed paths.
var hookPaths = []string{
	"/etc/ld.so.*", "/etc/ld-musl-*", "/etc/profile", "/etc/profile.d", "/etc/bash.bashrc", "/etc/environment", "/etc/alternatives", "/etc/gitconfig",
	"/etc/passwd", "/etc/group", "/etc/shadow", "/etc/sudoers*", "/etc/pam.d", "/etc/nsswitch.conf",
	"/lib*", "/usr/lib*", "/usr/local/lib*",
}

// hooks finds the hooks that changes would add to one trusted tree, for one command.
type hooks struct {
	trusted   *Tree
	permitted Filter
	shadows   *shadows
	// unnamed remembers the answer for each path, since many changes have the same directories.
	unnamed map[string]bool
}

func newHooks(trusted *Tree, permitted Filter, runner Runner) *hooks {
	return &hooks{
		trusted: trusted, permitted: permitted, unnamed: make(map[string]bool),
		shadows: &shadows{Runner: runner, trusted: trusted, permitted: permitted},
	}
}

// isUnnamedHook reports whether a path is, or lies in, a hook that no pattern names.
func (h *hooks) isUnnamedHook(name string) (bool, error) {
	if name == "/" {
		return false, nil
	}
	if found, known := h.unnamed[name]; known {
		return found, nil
	}
	found, err := h.isUnnamedHook(parentOf(name))
	if err != nil {
		return false, err
	}
	if !found {
		hook, err := h.hookAt(name)
		if err != nil {
			return false, err
		}
		found = hook != "" && !h.permitted.namesExplicitly(hook) && !h.permitted.namesExplicitly(name)
	}
	h.unnamed[name] = found
	return found, nil
}

// hookAt returns the path that a pattern must name for this one to be taken, if any.
func (h *hooks) hookAt(name string) (string, error) {
	dir := parentOf(name)
	base := path.Base(name)
	switch {
	case strings.Contains(dir+"/", "/node_modules/"): // Packages are of no use without their own settings.
		return "", nil
	case matchesAny(hookNames, base) || matchesAny(hookPaths, name):
		return name, nil
	case path.Base(dir) == ".git" && (base == "hooks" || base == "config"):
		return name, nil
	case base == "bin" || base == "lib":
		if isEnvironment, err := h.trusted.hasAny(dir, "pyvenv.cfg", "conda-meta"); isEnvironment || err != nil {
			return name, err
		}
	}
	return h.shadows.hookAt(name)
}

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, name) // They are our own.
		return matched
	})
}
