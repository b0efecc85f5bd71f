package agent

import (
	"cmp"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"ramet/internal/guest"
	"ramet/internal/sys/errdefs"
)

// account is who a request acts as.
type account struct {
	name        string
	uid, gid    uint32
	groups      []uint32
	home, shell string
	// workDir and imageEnv come from the image, and may be empty.
	workDir  string
	imageEnv map[string]string
	// containerEnv is as in guest.Defaults.
	containerEnv bool
}

// These are the columns of /etc/passwd and /etc/group.
const (
	nameColumn    = 0
	idColumn      = 2
	gidColumn     = 3
	membersColumn = 3
	homeColumn    = 5
	shellColumn   = 6
)

// accounts reads /etc/passwd and /etc/group, again whenever they have changed.
type accounts struct {
	defaults guest.Defaults

	mu      sync.Mutex
	version [2]fileVersion
	current *accountFiles
}

// accountFiles holds the files' lines, split at the colons.
type accountFiles struct {
	users, groups [][]string
	// err is set if the data of either file could not be read. The files are then read again at the next use.
	err error
}

// fileVersion changes when a file does.
type fileVersion struct {
	inode   uint64
	size    int64
	changed unix.Timespec
}

func versionOf(name string) fileVersion {
	var stat unix.Stat_t
	if unix.Stat(name, &stat) != nil {
		return fileVersion{}
	}
	return fileVersion{inode: stat.Ino, size: stat.Size, changed: stat.Ctim}
}

func (a *accounts) load() *accountFiles {
	version := [2]fileVersion{versionOf("/etc/passwd"), versionOf("/etc/group")}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.current == nil || a.current.err != nil || version != a.version {
		a.version = version
		users, usersErr := readTable("/etc/passwd", 7)
		groups, groupsErr := readTable("/etc/group", 4)
		a.current = &accountFiles{users: users, groups: groups, err: errors.Join(usersErr, groupsErr)}
	}
	return a.current
}

// readTable returns nothing for a missing file: numeric users need none.
func readTable(name string, columns int) (rows [][]string, _ error) {
	file, err := os.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, 4<<20))
	if errors.Is(err, unix.EIO) {
		return nil, err
	}
	return parseTable(string(content), columns), nil
}

func parseTable(content string, columns int) (rows [][]string) {
	for line := range strings.Lines(content) {
		row := strings.Split(strings.TrimSpace(line), ":")
		if len(row) != columns {
			continue
		}
		if _, ok := parseID(row[idColumn]); ok {
			rows = append(rows, row)
		}
	}
	return rows
}

func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 31)
	return uint32(id), err == nil
}

// find returns the row with a name or a number.
func find(rows [][]string, key string) []string {
	for _, column := range []int{nameColumn, idColumn} {
		for _, row := range rows {
			if row[column] == key {
				return row
			}
		}
	}
	return nil
}

func nameOf(rows [][]string, id uint32) string {
	number := strconv.FormatUint(uint64(id), 10)
	if row := find(rows, number); row != nil {
		return row[nameColumn]
	}
	return number
}

// lookup returns the default account for an empty spec.
func (a *accounts) lookup(spec string) (*account, error) {
	files := a.load()
	if files.err != nil {
		return nil, files.err
	}
	if spec == "" {
		spec = a.defaults.User
		if !strings.Contains(spec, ":") && find(files.users, spec) == nil {
			// Docker gives an unlisted user the group 0, and images count on that.
			spec += ":0"
		}
	}
	found, err := files.lookup(spec)
	if err != nil {
		return nil, err
	}
	found.workDir = a.defaults.Dir
	found.imageEnv = a.defaults.Env
	found.containerEnv = a.defaults.ContainerEnv
	return found, nil
}

// lookup takes USER or USER:GROUP, each a name or a number.
func (f *accountFiles) lookup(spec string) (*account, error) {
	user, group, hasGroup := strings.Cut(spec, ":")
	found, err := f.lookupUser(user)
	if err != nil {
		return nil, err
	}
	if hasGroup {
		found.gid, err = f.lookupGroup(group)
		if err != nil {
			return nil, err
		}
	}
	found.groups = []uint32{found.gid}
	for _, row := range f.groups {
		gid, _ := parseID(row[idColumn])
		if gid != found.gid && slices.Contains(strings.Split(row[membersColumn], ","), found.name) {
			found.groups = append(found.groups, gid)
		}
	}
	return found, nil
}

// lookupUser takes root and any number even if they are not listed.
func (f *accountFiles) lookupUser(user string) (*account, error) {
	if row := find(f.users, user); row != nil {
		found := &account{name: row[nameColumn], home: cmp.Or(row[homeColumn], "/"), shell: cmp.Or(row[shellColumn], "/bin/sh")}
		found.uid, _ = parseID(row[idColumn])
		found.gid, _ = parseID(row[gidColumn])
		return found, nil
	}
	if id, ok := parseID(user); ok {
		return &account{name: user, uid: id, gid: id, home: "/", shell: "/bin/sh"}, nil
	}
	if user == "root" {
		return &account{name: user, home: "/", shell: "/bin/sh"}, nil
	}
	return nil, errdefs.Field("user", "the sandbox has no user %q", user)
}

func (f *accountFiles) lookupGroup(group string) (uint32, error) {
	if row := find(f.groups, group); row != nil {
		group = row[idColumn]
	}
	gid, ok := parseID(group)
	if !ok {
		return 0, errdefs.Field("user", "the sandbox has no group %q", group)
	}
	return gid, nil
}

// resolve makes a path absolute, from the image's working directory or else the account's home.
func (a *account) resolve(name string) string {
	if name == "~" || strings.HasPrefix(name, "~/") {
		name = a.home + name[1:]
	}
	if !path.IsAbs(name) {
		name = cmp.Or(a.workDir, a.home) + "/" + name
	}
	// After a link, ".." is the parent of its target.
	if i := strings.LastIndex(name+"/", "/../"); i >= 0 {
		if parent, err := filepath.EvalSymlinks(name[:i+len("/..")]); err == nil {
			name = parent + name[i+len("/.."):]
		}
	}
	return path.Clean(name)
}

// do runs f with the account's file permissions, which belong to a thread.
func (a *account) do(f func() error) error {
	runtime.LockOSThread()
	groups := make([]int, len(a.groups))
	for i, gid := range a.groups {
		groups[i] = int(gid)
	}
	err := actAs(int(a.uid), int(a.gid), groups)
	if err == nil {
		err = f()
	}
	if restoreErr := actAs(0, 0, nil); restoreErr != nil {
		return restoreErr // Still locked, the thread ends with this goroutine.
	}
	runtime.UnlockOSThread()
	return err
}

func actAs(uid, gid int, groups []int) error {
	return errors.Join(unix.Setgroups(groups), unix.Setfsgid(gid), unix.Setfsuid(uid))
}
