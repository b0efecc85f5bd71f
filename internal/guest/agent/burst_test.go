package agent

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyABurstHasASecondProcessor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var processors atomic.Int32
		processors.Store(1)
		b := &burst{setProcessors: func(count int) { processors.Store(int32(count)) }}
		send := func(commands int) {
			for range commands {
				b.noteCommand(true)
				time.Sleep(hurriedGap / 2)
			}
		}
		expect := func(when string, want int32) {
			t.Helper()
			if got := processors.Load(); got != want {
				t.Fatalf("%s, the agent has %d processors, want %d", when, got, want)
			}
		}

		for range 2 {
			send(burstLength - 1)
			expect("after a few commands", 1)
			time.Sleep(hurriedGap)
		}
		send(3 * burstLength)
		expect("in a burst", 2)
		time.Sleep(hurriedGap)
		expect("after the burst", 1)
	})
}
