package fleet

// IsFirstRelease reports whether a node is known to run 0.1.0, which is the only build that reports no format of snapshots.
func (n *Node) IsFirstRelease(node string) bool {
	if node == n.Name() { // Its stored profile may still be that of its last start.
		return false
	}
	m, known := n.view.get(node)
	return known && !m.Lost && m.Profile.Runtime != "" && m.Profile.SnapshotFormat == 0
}
