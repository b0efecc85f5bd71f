package quota

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

type fixed map[string]Quota

func (fixed) PutQuota(context.Context, string, Quota) error      { return nil }
func (f fixed) Quotas(context.Context) (map[string]Quota, error) { return f, nil }

func TestRequestsComeAtTheirRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tracker, _ := Open(t.Context(), fixed{"a": {RequestsPerSecond: 10}})
		allowed := func(project string, byToken bool, want int) {
			t.Helper()
			got := 0
			for got < 100 && tracker.Request(project, byToken) == nil {
				got++
			}
			if got != want {
				t.Fatalf("%d requests were allowed, want %d", got, want)
			}
		}
		allowed("a", true, 10)
		allowed("a", false, 10)
		allowed("b", false, 100)
		time.Sleep(350 * time.Millisecond)
		allowed("a", false, 3)
		time.Sleep(time.Hour)
		allowed("a", false, 10)
		if err := tracker.Set(t.Context(), "a", Quota{RequestsPerSecond: 2}); err != nil {
			t.Fatal(err)
		}
		allowed("a", true, 2)
	})
}

func (fixed) Running(context.Context, string) (Use, error) { return Use{}, nil }
