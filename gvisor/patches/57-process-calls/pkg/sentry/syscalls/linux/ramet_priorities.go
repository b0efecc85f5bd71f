package linux

import (
	"slices"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/limits"
)

// selectTasks returns the tasks of a user, or else those of a process group. An id of 0 means the caller's.
func selectTasks(t *kernel.Task, ofUser bool, id int32) []*kernel.Task {
	tasks := t.PIDNamespace().Tasks()
	if ofUser {
		user := t.Credentials().RealKUID
		if id != 0 {
			user = t.UserNamespace().MapToKUID(auth.UID(id))
		}
		return slices.DeleteFunc(tasks, func(task *kernel.Task) bool { return task.Credentials().RealKUID != user })
	}
	group := t.ThreadGroup().ProcessGroup()
	if id != 0 {
		group = t.PIDNamespace().ProcessGroupWithID(kernel.ProcessGroupID(id))
	}
	if group == nil {
		return nil
	}
	return slices.DeleteFunc(tasks, func(task *kernel.Task) bool { return task.ThreadGroup().ProcessGroup() != group })
}

// changeAll goes on after a task that it cannot change, and returns the last error.
func changeAll(t *kernel.Task, tasks []*kernel.Task, change func(*kernel.Task) error) (uintptr, *kernel.SyscallControl, error) {
	if len(tasks) == 0 {
		return 0, nil, linuxerr.ESRCH
	}
	var last error
	for _, task := range tasks {
		if !canSetTaskNice(t, task) {
			last = linuxerr.EPERM
			continue
		}
		if err := change(task); err != nil {
			last = err
		}
	}
	return 0, nil, last
}

// lowestNiceness is the result of getpriority, which counts down from 20 so as never to be negative.
func lowestNiceness(tasks []*kernel.Task) (uintptr, *kernel.SyscallControl, error) {
	if len(tasks) == 0 {
		return 0, nil, linuxerr.ESRCH
	}
	lowest := 19
	for _, task := range tasks {
		lowest = min(lowest, task.Niceness())
	}
	return uintptr(20 - lowest), nil, nil
}

// bestIOPriority is the result of ioprio_get. A lower value is better, but 0 means that none was set.
func bestIOPriority(tasks []*kernel.Task) (uintptr, *kernel.SyscallControl, error) {
	if len(tasks) == 0 {
		return 0, nil, linuxerr.ESRCH
	}
	best := 0
	for _, task := range tasks {
		priority := task.GetIOPrio()
		if priority != 0 && (best == 0 || priority < best) {
			best = priority
		}
	}
	return uintptr(best), nil, nil
}

func maySetNiceness(t, task *kernel.Task, niceness int) bool {
	niceness = min(max(niceness, -20), 19)
	if niceness >= task.Niceness() || t.HasRootCapability(linux.CAP_SYS_NICE) {
		return true
	}
	return uint64(20-niceness) <= task.ThreadGroup().Limits().Get(limits.Nice).Cur
}

func setNiceness(t, task *kernel.Task, niceness int) error {
	if !maySetNiceness(t, task, niceness) {
		return linuxerr.EACCES
	}
	task.SetNiceness(niceness)
	return nil
}

// refusalOfPolicy refuses real-time policies with the error that programs expect in a container.
func refusalOfPolicy(policy uint) error {
	switch policy &^ linux.SCHED_RESET_ON_FORK {
	case linux.SCHED_FIFO, linux.SCHED_RR, linux.SCHED_DEADLINE:
		return linuxerr.EPERM
	}
	return linuxerr.EINVAL
}

// priorityBound returns the lowest or the highest priority of a policy, given that of the real-time ones.
func priorityBound(policy int32, realTime uintptr) (uintptr, *kernel.SyscallControl, error) {
	switch policy {
	case linux.SCHED_FIFO, linux.SCHED_RR:
		return realTime, nil, nil
	case linux.SCHED_NORMAL, linux.SCHED_BATCH, linux.SCHED_IDLE, linux.SCHED_DEADLINE:
		return onlyPriority, nil, nil
	}
	return 0, nil, linuxerr.EINVAL
}

func findScheduledTask(t *kernel.Task, id int32) (*kernel.Task, error) {
	if id < 0 {
		return nil, linuxerr.EINVAL
	}
	if id == 0 {
		return t, nil
	}
	task := t.PIDNamespace().TaskWithID(kernel.ThreadID(id))
	if task == nil {
		return nil, linuxerr.ESRCH
	}
	return task, nil
}

// SchedSetparam implements sched_setparam(2). Each policy that a task can have has only one priority.
func SchedSetparam(t *kernel.Task, _ uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
	if args[1].Pointer() == 0 {
		return 0, nil, linuxerr.EINVAL
	}
	task, err := findScheduledTask(t, args[0].Int())
	if err != nil {
		return 0, nil, err
	}
	var parameters SchedParam
	if _, err := parameters.CopyIn(t, args[1].Pointer()); err != nil {
		return 0, nil, err
	}
	if parameters.schedPriority != onlyPriority {
		return 0, nil, linuxerr.EINVAL
	}
	if !canSetTaskNice(t, task) {
		return 0, nil, linuxerr.EPERM
	}
	return 0, nil, nil
}

// SchedRRGetInterval implements sched_rr_get_interval(2). The sentry preempts tasks at its clock's ticks.
func SchedRRGetInterval(t *kernel.Task, _ uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
	if _, err := findScheduledTask(t, args[0].Int()); err != nil {
		return 0, nil, err
	}
	interval := linux.DurationToTimespec(linux.ClockTick)
	_, err := interval.CopyOut(t, args[1].Pointer())
	return 0, nil, err
}
