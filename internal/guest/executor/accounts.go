package executor

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/continuity/fs"
	"github.com/moby/sys/user"
	fscopy "github.com/tonistiigi/fsutil/copy"
	"golang.org/x/sys/unix"

	"ramet/internal/guest/executor/plan"
)

const (
	passwdFile = "/etc/passwd"
	groupFile  = "/etc/group"
	// maxAccountFileBytes is BuildKit's limit.
	maxAccountFileBytes = 10 << 20
)

// readAccountFile takes a missing file for an empty one, since a numeric user needs none.
func readAccountFile(root, name string) (io.Reader, error) {
	content, err := readRegularFile(root, name)
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return bytes.NewReader(nil), nil
	}
	return bytes.NewReader(content), err
}

func readRegularFile(root, name string) ([]byte, error) {
	resolved, err := fs.RootPath(root, name)
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(resolved)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxAccountFileBytes {
		return nil, fmt.Errorf("%s is not a regular file of up to %d MiB", name, maxAccountFileBytes>>20)
	}
	return os.ReadFile(resolved)
}

// identity is who a command runs as.
type identity struct {
	UID, GID int
	Groups   []int
	Home     string
}

// lookUpIdentity takes USER or USER:GROUP, each a name or a number. An empty one stands for root.
func lookUpIdentity(root, spec string) (identity, error) {
	passwd, err := readAccountFile(root, passwdFile)
	if err != nil {
		return identity{}, err
	}
	group, err := readAccountFile(root, groupFile)
	if err != nil {
		return identity{}, err
	}
	found, err := user.GetExecUser(withRootAsNumber(spec), nil, passwd, group)
	if err != nil {
		return identity{}, err
	}
	who := identity{UID: found.Uid, GID: found.Gid, Groups: found.Sgids, Home: cmp.Or(found.Home, "/")}
	if !slices.Contains(who.Groups, who.GID) {
		who.Groups = slices.Insert(who.Groups, 0, who.GID)
	}
	return who, nil
}

// lookUpLogin names a user who is not listed by its number.
func lookUpLogin(root string, uid int) (name, shell string, _ error) {
	const defaultShell = "/bin/sh"
	passwd, err := readAccountFile(root, passwdFile)
	if err != nil {
		return "", "", err
	}
	users, err := user.ParsePasswdFilter(passwd, func(u user.User) bool { return u.Uid == uid })
	if err != nil || len(users) == 0 {
		return strconv.Itoa(uid), defaultShell, err
	}
	return users[0].Name, cmp.Or(users[0].Shell, defaultShell), nil
}

// withRootAsNumber lets an image that has no accounts run commands as root.
func withRootAsNumber(spec string) string {
	parts := strings.Split(cmp.Or(spec, "root"), ":")
	for i, part := range parts {
		if part == "root" {
			parts[i] = "0"
		}
	}
	return strings.Join(parts, ":")
}

// lookUpOwner returns nil if the files are to keep their owners. Without a group, a user's
// name stands for that user's primary group too, and a number for the group with the same number.
func lookUpOwner(owner *plan.Owner) (*fscopy.User, error) {
	if owner == nil {
		return nil, nil
	}
	found := &fscopy.User{}
	var err error
	if owner.User != nil {
		found.UID, found.GID, err = lookUpUser(owner.User)
		if err != nil {
			return nil, err
		}
	}
	if owner.Group != nil {
		found.GID, err = lookUpGroup(owner.Group, found.GID)
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}

// lookUpUser takes an unknown name for root, as BuildKit does.
func lookUpUser(account *plan.Account) (uid, gid int, _ error) {
	if account.Name == "" {
		return int(account.ID), int(account.ID), nil
	}
	passwd, err := readAccountFile(account.Root, passwdFile)
	if err != nil {
		return 0, 0, err
	}
	users, err := user.ParsePasswdFilter(passwd, func(u user.User) bool { return u.Name == account.Name })
	if err != nil {
		return 0, 0, err
	}
	if len(users) == 0 {
		warnOfMissing("user", account.Name, 0)
		return 0, 0, nil
	}
	return users[0].Uid, users[0].Gid, nil
}

func lookUpGroup(account *plan.Account, fallback int) (gid int, _ error) {
	if account.Name == "" {
		return int(account.ID), nil
	}
	group, err := readAccountFile(account.Root, groupFile)
	if err != nil {
		return 0, err
	}
	groups, err := user.ParseGroupFilter(group, func(g user.Group) bool { return g.Name == account.Name })
	if err != nil {
		return 0, err
	}
	if len(groups) == 0 {
		warnOfMissing("group", account.Name, fallback)
		return fallback, nil
	}
	return groups[0].Gid, nil
}

func warnOfMissing(kind, name string, id int) {
	fmt.Printf("warning: the image has no %s %.100q, so the files belong to %s %d\n", kind, name, kind, id)
}
