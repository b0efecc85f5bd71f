package ipc

// HighestID bounds the walk with which ipcs lists the objects.
func (r *Registry) HighestID() ID {
	r.Mu.Lock()
	defer r.Mu.Unlock()
	var highest ID
	for id := range r.objects {
		highest = max(highest, id)
	}
	return highest
}
