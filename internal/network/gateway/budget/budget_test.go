package budget

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

func open(b *Budget, project string, maxBytes int64) *Account {
	a := b.Open(project)
	a.SetMaxBytes(maxBytes)
	return a
}

// fill takes claims until one is refused.
func fill(a *Account, each Amount) error {
	for {
		if _, err := a.Take(each, func(error) {}); err != nil {
			return err
		}
	}
}

func TestProjectsEndUpWithEqualShares(t *testing.T) {
	for r, all := range (Amount{Memory: 840, Descriptors: 960, UDPPorts: 960}) {
		b := New(Amount{960, 960, 960})
		var each Amount
		each[r] = 1
		for count := int64(1); count <= 4; count++ {
			project := fmt.Sprint("project", count)
			for range 3 {
				if err := fill(open(b, project, 1000), each); !errors.Is(err, errShortOf[r]) {
					t.Fatalf("the refusal is %v", err)
				}
			}
			for name, p := range b.projects {
				if share := all / count; p.used[r] < share-1 || p.used[r] > share+count {
					t.Errorf("resource %d: %s has %d of %d among %d", r, name, p.used[r], all, count)
				}
			}
		}
	}
}

func TestOnlyAHogGivesWayWithinAProject(t *testing.T) {
	one := Amount{Descriptors: 1}
	b := New(Amount{Descriptors: 80})
	hog, second := open(b, "a", 0), open(b, "a", 0)
	if fill(hog, one) == nil || fill(second, one) == nil || second.used[Descriptors] != 26 {
		t.Errorf("beside a hog, a sandbox gets %v", second.used)
	}
	b = New(Amount{Descriptors: 80})
	for range 10 {
		if _, err := open(b, "a", 0).Take(Amount{Descriptors: 8}, func(error) { t.Error("one of many was evicted") }); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := open(b, "a", 0).Take(one, nil); err == nil {
		t.Error("a claim was admitted past the capacity")
	}
}

func TestQueuesAreMeasuredUntilTheyAreEmpty(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := open(New(Amount{Memory: 100 << 20}), "a", 10<<20)
		var size, measured atomic.Int64
		evicted := make(chan error, 1)
		large, _ := a.Take(Amount{}, func(reason error) { evicted <- reason })
		large.Watch(func() int64 {
			measured.Add(1)
			return size.Load()
		})
		small, _ := a.Take(Amount{Memory: 1 << 20}, func(error) { t.Error("the smaller one was evicted") })
		time.Sleep(time.Minute)
		if count := measured.Load(); count > 3 {
			t.Errorf("an idle queue was measured %d times", count)
		}
		size.Store(1)
		a.NoteTraffic(1)
		time.Sleep(time.Minute)
		size.Store(10 << 20) // with no more traffic
		if reason := <-evicted; !strings.Contains(reason.Error(), "its 10 MiB") {
			t.Errorf("the reason is %v", reason)
		}
		if large.Grow(Amount{Memory: 1}) == nil || small.Grow(Amount{Memory: 9 << 20}) != nil || small.Grow(Amount{Memory: 1}) == nil {
			t.Errorf("afterwards the account has %v", a.used)
		}
	})
}

func TestWhateverIsClaimed(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b := New(Amount{800, 12, 6})
		accounts := []*Account{open(b, "a", 600), open(b, "a", 600), open(b, "b", 600), open(b, "c", 600)}
		amounts := rapid.Custom(func(t *rapid.T) Amount {
			return Amount{rapid.Int64Range(0, 200).Draw(t, "bytes"), rapid.Int64Range(0, 2).Draw(t, "descriptors"), rapid.Int64Range(0, 1).Draw(t, "ports")}
		})
		// It stays under a quarter of everything, and so must never suffer.
		modest, err := open(b, "modest", 600).Take(Amount{100, 2, 1}, func(error) {})
		if err != nil {
			t.Fatal(err)
		}
		var claims []*Claim
		some := func(t *rapid.T) *Claim {
			if claims == nil {
				t.Skip()
			}
			return claims[rapid.IntRange(0, len(claims)-1).Draw(t, "claim")]
		}
		t.Repeat(map[string]func(*rapid.T){
			"take": func(t *rapid.T) {
				if c, err := accounts[rapid.IntRange(0, 3).Draw(t, "account")].Take(amounts.Draw(t, "amount"), func(error) {}); err == nil {
					claims = append(claims, c)
				}
			},
			"grow":    func(t *rapid.T) { _ = some(t).Grow(amounts.Draw(t, "amount")) },
			"widen":   func(t *rapid.T) { some(t).GrowIfSpare(50) },
			"release": func(t *rapid.T) { some(t).Release() },
			"queue": func(t *rapid.T) {
				c, bytes := some(t), rapid.Int64Range(0, 900).Draw(t, "queued")
				c.queues = map[*queue]bool{{func() int64 { return bytes }}: true}
				c.account.measure()
			},
			"": func(t *rapid.T) {
				for r := range resources {
					if b.used[r] > b.capacity[r] {
						t.Fatalf("%v is in use", b.used)
					}
				}
				for _, a := range accounts {
					if a.used[Memory] > a.maxBytes {
						t.Fatalf("a sandbox holds %v", a.used)
					}
				}
				if !modest.account.claims[modest] {
					t.Fatal("the modest project has lost its claim")
				}
			},
		})
		for _, c := range append(claims, modest) {
			c.Release()
		}
		if b.used != (Amount{}) || len(b.projects) > 0 {
			t.Fatalf("%v and %d projects are left", b.used, len(b.projects))
		}
	})
}
