package fsdiff

import (
	"path"
	"slices"
	"strings"
)

// Runner says where a command looks for programs and modules. Its paths are clean and absolute.
type Runner struct {
	// Dir is the working directory, and Line what is run there.
	Dir, Line string
	// ProgramDirs are those of PATH, and ModuleDirs those of PYTHONPATH.
	ProgramDirs, ModuleDirs []string
	// Hidden are the files that will be added.
	Hidden []string
}

// shadows finds the files that would be taken for one of a trusted tree's programs or Python modules.
type shadows struct {
	Runner
	trusted   *Tree
	permitted Filter
	// modules is read at its first use.
	modules map[string]bool
}

// hookAt returns the program, module or package that a path would put in the way of another, if any.
func (s *shadows) hookAt(name string) (string, error) {
	if isProgram, err := s.isProgram(name); isProgram || err != nil {
		return name, err
	}
	stem, _, _ := strings.Cut(path.Base(name), ".")
	if extension := path.Ext(name); extension != ".py" && extension != ".so" {
		return "", nil
	}
	if old, err := s.trusted.Lookup(name); old != nil || err != nil {
		return "", err
	}
	hook := name
	if stem == "__init__" { // Without this file, a directory comes after every module of its name.
		hook = parentOf(name)
		stem = path.Base(hook)
	}
	if isModule, err := s.isModule(parentOf(hook), stem); isModule || err != nil {
		return hook, err
	}
	return "", nil
}

func (s *shadows) isProgram(name string) (bool, error) {
	if !slices.Contains(s.ProgramDirs, parentOf(name)) {
		return false, nil
	}
	for _, dir := range s.ProgramDirs {
		if has, err := s.trusted.hasAny(dir, path.Base(name)); has || err != nil {
			return has, err
		}
	}
	return false, nil
}

// isModule reports whether a new module in a directory would be imported in place of another.
func (s *shadows) isModule(dir, module string) (bool, error) {
	// A package, or a compiled module, comes before the source of the same name.
	source := path.Join(dir, module+".py")
	if slices.Contains(s.Hidden, source) {
		return true, nil
	}
	if !s.permitted.Has(source) {
		if has, err := s.trusted.hasAny(dir, module+".py"); has || err != nil {
			return has, err
		}
	}
	if searched, err := s.isSearched(dir); !searched || err != nil {
		return false, err
	}
	if s.modules == nil {
		if err := s.readModules(); err != nil {
			return false, err
		}
	}
	return s.modules[module], nil
}

// projectFiles mark a directory that tests are run from.
var projectFiles = []string{".git", "pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "conftest.py", "pytest.ini", "tox.ini"}

// isSearched reports whether Python may look in a directory before its own. The line can change to one, or
// run a script there, and pytest adds those of its tests. A directory within a package is left alone.
func (s *shadows) isSearched(dir string) (bool, error) {
	if dir == s.Dir || slices.Contains(s.ModuleDirs, dir) {
		return true, nil
	}
	if isPackage, err := s.trusted.hasAny(dir, "__init__.py"); isPackage || err != nil {
		return false, err
	}
	base := path.Base(dir)
	words := strings.FieldsFunc(s.Line, func(c rune) bool { return strings.ContainsRune(" \t\n/;&|()'\"=:", c) })
	holdsHidden := slices.ContainsFunc(s.Hidden, func(hidden string) bool { return strings.HasPrefix(hidden, dir+"/") })
	if holdsHidden || slices.Contains(words, base) || slices.Contains([]string{"src", "test", "tests"}, base) {
		return true, nil
	}
	return s.trusted.hasAny(dir, projectFiles...)
}

// soughtModules count even where none is found: the usual test runners, and those that Python's own modules try to import.
var soughtModules = []string{
	"pytest", "_pytest", "pluggy", "iniconfig", "py", "unittest", "doctest", "nose", "nose2", "coverage",
	"msvcrt", "nt", "winreg", "_winapi", "_wmi", "org", "java", "readline", "apport_python_hook",
}

func (s *shadows) readModules() error {
	s.modules = make(map[string]bool)
	prefixes := []string{"/usr", "/usr/local", "/opt/*", "/opt/*/envs/*", path.Join(s.Dir, "*venv")}
	for _, dir := range s.ProgramDirs {
		prefixes = append(prefixes, parentOf(dir))
	}
	slices.Sort(prefixes)
	for _, prefix := range slices.Compact(prefixes) {
		for _, below := range []string{"lib/python3*/*", "lib/python3*/lib-dynload/*", "lib/python3*/*-packages/*"} {
			found, err := s.trusted.glob(path.Join(prefix, below))
			if err != nil {
				return err
			}
			for _, name := range found {
				module, _, _ := strings.Cut(path.Base(name), ".")
				s.modules[module] = true
			}
		}
	}
	for _, module := range soughtModules {
		s.modules[module] = true
	}
	// Python has one of these, and careless packages install the other. No runner imports them.
	delete(s.modules, "test")
	delete(s.modules, "tests")
	return nil
}
