package template

import (
	"bufio"
	"strconv"
	"strings"

	"ramet/internal/image/layer"
	"ramet/internal/sys/errdefs"
)

// ownerOf reads USER or USER:GROUP, each a name or a number. Without a group, it takes the user's primary group.
func ownerOf(tree *layer.Tree, spec string) (layer.Owner, error) {
	user, group, hasGroup := strings.Cut(spec, ":")
	uid, gid, found := lookUpIDs(tree, "/etc/passwd", user)
	if found && hasGroup {
		gid, _, found = lookUpIDs(tree, "/etc/group", group)
	}
	if !found {
		return layer.Owner{}, errdefs.New(errdefs.Invalid, "the image has no user or group %.100q", spec)
	}
	return layer.Owner{UID: uid, GID: gid}, nil
}

// ownerOfCopies is ownerOf for --chown, where a lone number stands for the group too.
func ownerOfCopies(tree *layer.Tree, spec string) (layer.Owner, error) {
	owner, err := ownerOf(tree, spec)
	if err != nil {
		return layer.Owner{}, err
	}
	if _, err := strconv.Atoi(spec); err == nil {
		owner.GID = owner.UID
	}
	return owner, nil
}

// lookUpIDs returns the third and fourth fields of the row for a name or an id. A number needs no row, and neither does root.
func lookUpIDs(tree *layer.Tree, table, name string) (id, groupID uint32, found bool) {
	if row := findRow(tree, table, name); row != nil {
		id, found = parseID(row[2])
		groupID, _ = parseID(row[3])
		return id, groupID, found
	}
	id, found = parseID(name)
	return id, id, found || name == "root"
}

// findRow returns at least four fields, or nil.
func findRow(tree *layer.Tree, table, name string) []string {
	file := tree.Open(table)
	if file == nil {
		return nil
	}
	lines := bufio.NewScanner(file)
	for lines.Scan() {
		row := strings.Split(lines.Text(), ":")
		if len(row) >= 4 && (row[0] == name || row[2] == name) {
			return row
		}
	}
	return nil
}

func parseID(text string) (id uint32, ok bool) {
	number, err := strconv.ParseUint(text, 10, 32)
	return uint32(number), err == nil
}
