package systrap

import "time"

// contention rises when the sentry gets its CPU late. A quota does that too, but only once in many periods.
type contention int

// sleep lasts one recording period, or while the host is busy a good while with no polling.
func (c *contention) sleep() {
	const (
		late, perLate = 2 * time.Millisecond, 24
		rest          = 100 * time.Millisecond
	)
	began := time.Now()
	time.Sleep(recordingPeriod)
	if time.Since(began) < late {
		*c = max(*c-1, 0)
	} else if *c += perLate; *c > perLate {
		*c = perLate
		fastpath.sentryFastPathEnabled.Store(false)
		fastpath.stubFastPathEnabled.Store(false)
		fastpath.curState = sentryOffStubOff
		time.Sleep(rest)
	}
}
