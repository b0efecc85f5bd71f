package imagecache

import "os"

// ForgetStep leaves CachedStep with nothing under a key.
func (p *PinSet) ForgetStep(key string) {
	_ = os.Remove(p.stepPath(key)) // There may be nothing.
	p.cache.note(p.scoped(key))
}

// MarkTemporary has DiscardAssembled remove a layer too, unless something else uses it by then.
func (p *PinSet) MarkTemporary(layerName string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.assembled = append(p.assembled, layerName)
}
