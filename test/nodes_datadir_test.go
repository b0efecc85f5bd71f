//go:build fleet

package test

import (
	"slices"
	"strings"
	"testing"
)

func TestFleetNodeKnowsItsDatabase(t *testing.T) {
	fleet := newCluster(t)
	a := fleet.addNode("a")
	with := func(database string) []string {
		return append(slices.Clone(a.flags), "--database", strings.Replace(fleet.database.URL, "/postgres?", "/"+database+"?", 1))
	}
	a.start()
	fleet.awaitBase(t)
	a.stopNow()
	fleet.query(t, `CREATE DATABASE older TEMPLATE postgres`)
	fleet.query(t, `CREATE DATABASE empty`)
	a.start()
	must(t, errorOf(a.volume("v", 8).Write(bounded(t), "note", []byte("kept"))))
	running := a.box(usual)
	running.run("echo kept >file")
	a.stopNow()

	contains(t, a.refusesToStart(a.dataDir, "'"+strings.Join(with("empty"), "' '")+"'"), "not that of the fleet")
	aside := t.TempDir()
	a.script(a.dataDir, "mv node.json "+aside)
	contains(t, a.refusesToStart(a.dataDir, "'"+strings.Join(a.flags, "' '")+"'"), "is missing")
	a.script(a.dataDir, "mv "+aside+"/node.json .")

	a.startProcess(with("older")...)
	found := a.setAside()
	equal(t, []any{len(found["volumes"]), found["machines"]}, []any{1, []string{running.sandbox.MachineID}})
	a.stopNow()

	a.start()
	equal(t, []string{read(t, a.VolumeFiles("v"), "note"), running.run("cat file")}, []string{"kept", "kept"})
	equal(t, a.setAside(), map[string][]string{})
}
