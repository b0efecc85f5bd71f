package kernfs

// Count returns the number of children.
func (o *OrderedChildren) Count() int {
	o.mu.RLock()
	defer o.mu.RUnlock()
	return len(o.set)
}
