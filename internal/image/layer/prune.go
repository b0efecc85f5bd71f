package layer

import "context"

// Filter says whether a relative path stays, and whether anything below it may.
type Filter func(name string) (itself, below bool)

// Prune removes the files that a filter does not want. An unwanted directory stays if anything in it does.
func (t *Tree) Prune(ctx context.Context, wanted Filter) error {
	return pruneChildren(ctx, t.root, "", wanted)
}

func pruneChildren(ctx context.Context, dir *node, dirName string, wanted Filter) error {
	for base, child := range dir.children {
		name, err := childPath(ctx, dirName, base)
		if err != nil {
			return err
		}
		itself, below := wanted(name)
		if !below {
			clear(child.children)
		}
		if err := pruneChildren(ctx, child, name, wanted); err != nil {
			return err
		}
		if !itself && len(child.children) == 0 {
			delete(dir.children, base)
		}
	}
	return nil
}
