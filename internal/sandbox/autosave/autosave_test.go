package autosave

import (
	"testing"
	"time"
)

func TestHeavyWriterIsSavedLessOften(t *testing.T) {
	a := Saver{interval: time.Minute}
	for stored, want := range map[int64]time.Duration{0: 45 * time.Second, 512 << 20: 45 * time.Second, 2 << 30: 3 * time.Minute, 1 << 40: 450 * time.Second} {
		if got := a.delayAfter(stored); got != want {
			t.Errorf("after %d bytes it waits %v, and should %v", stored, got, want)
		}
	}
}
