package fsdiff

import (
	"strconv"
	"strings"
)

// Account is a line of /etc/passwd.
type Account struct {
	UID, GID uint32
	Home     string
}

// Account finds a user by name or number, as the agent does. Root and numbers need no line.
func (t *Tree) Account(user string) (account Account, found bool, err error) {
	file, err := t.Lookup("/etc/passwd")
	if err != nil {
		return Account{}, false, err
	}
	text, _, err := file.text()
	if err != nil {
		return Account{}, false, err
	}
	account, found = findAccount(text, user)
	return account, found, nil
}

func findAccount(passwd, user string) (Account, bool) {
	const name, uid, gid, home, columns = 0, 2, 3, 5, 7
	for _, column := range []int{name, uid} {
		for line := range strings.Lines(passwd) {
			row := strings.Split(strings.TrimSpace(line), ":")
			if len(row) != columns || row[column] != user {
				continue
			}
			if id, valid := parseID(row[uid]); valid {
				group, _ := parseID(row[gid])
				return Account{UID: id, GID: group, Home: row[home]}, true
			}
		}
	}
	if id, isNumber := parseID(user); isNumber {
		return Account{UID: id, GID: id, Home: "/"}, true
	}
	return Account{Home: "/"}, user == "root"
}

func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 31)
	return uint32(id), err == nil
}
