package kernel

// waitInterrupted looks at the children once more, as Linux does. The signal may be
// the SIGCHLD of the very event that the task waits for, and must not turn that into EINTR.
func (t *Task) waitInterrupted(options *WaitOptions) (*WaitResult, error) {
	result, err := t.waitOnce(options)
	if err == ErrNoWaitableEvent {
		return nil, options.BlockInterruptErr
	}
	return result, err
}
