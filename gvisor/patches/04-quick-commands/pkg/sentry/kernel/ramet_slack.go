package kernel

import "time"

// agentTimerSlack is the shortest nanosleep(2) that PID 1 gets.
//
// Go's monitor thread sleeps 20 microseconds at a time whenever its program is
// busy. On Linux that is cheap. Here it makes half of the agent's system calls,
// and keeps waking the CPUs that the agent and its command need.
const agentTimerSlack = 10 * time.Millisecond

// WithTimerSlack returns how long t sleeps when it asks for d.
func (t *Task) WithTimerSlack(d time.Duration) time.Duration {
	if t.tg == t.k.globalInit {
		return max(d, agentTimerSlack)
	}
	return d
}
