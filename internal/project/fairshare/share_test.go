package fairshare

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"ramet/internal/sys/errdefs"
)

var anyProject = rapid.SampledFrom([]string{"a", "b", "c", "d"})

// Whatever the projects take and give, each leaves its eighth, and one that holds less never has less room.
func TestNoProjectTakesTheLastFromAnother(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		free := rapid.Int64Range(1<<20, 1<<50).Draw(t, "size")
		held := make(Holders)
		room := func(project string) int64 { return Use{Held: held[project], Free: free}.Room() }
		t.Repeat(map[string]func(*rapid.T){
			"take": func(t *rapid.T) {
				project := anyProject.Draw(t, "project")
				before := Use{Held: held[project], Free: free}
				if before.Room() <= 0 {
					t.Skip()
				}
				bytes := before.Room() - rapid.Int64Range(0, before.Room()-1).Draw(t, "less than all")
				held[project] += bytes
				free -= bytes
				if free < held[project]/8-1 {
					t.Fatalf("%s holds %d, and has left %d", project, held[project], free)
				}
				if room(project) != before.Room()-bytes {
					t.Fatalf("its own write has moved the floor of %s", project)
				}
			},
			"give": func(t *rapid.T) {
				project := anyProject.Draw(t, "project")
				bytes := rapid.Int64Range(0, held[project]).Draw(t, "bytes")
				held[project] -= bytes
				free += bytes
			},
			"": func(t *rapid.T) {
				if room("newcomer") < free*8/9 {
					t.Fatalf("a newcomer has %d of %d", room("newcomer"), free)
				}
				for less := range held {
					for more := range held {
						if lead := held[more] - held[less]; lead >= 0 && room(less)-room(more) < lead/9-1 {
							t.Fatalf("%v have room for %d and %d", held, room(less), room(more))
						}
					}
				}
			},
		})
	})
}

func TestOnlyAProjectOverAnEqualPartYieldsToOneUnderIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		held := Holders(rapid.MapOf(anyProject, rapid.Int64Range(0, 1<<40)).Draw(t, "held"))
		waiting := anyProject.Draw(t, "waiting")
		yields := held.YieldsTo(waiting)
		if yields == "" {
			if held[waiting] == 0 && len(held) == 1 && held.Total() > 100 {
				t.Fatal("a lone holder keeps a newcomer out")
			}
			return
		}
		for project := range held {
			if held[project] > held[yields] {
				t.Fatalf("%s yields, though %s holds more", yields, project)
			}
		}
		if held[yields] <= held[waiting]+held[waiting]/8 || held.YieldsTo(yields) != "" {
			t.Fatalf("%s yields to %s", yields, waiting)
		}
	})
}

// The remembered floors must stay close to the true ones, whoever writes, also from outside.
func TestDiskFollowsTheProjects(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const size = 64 << 30
		held := make(Holders)
		disk := NewDisk(func() int64 { return size - held.Total() })
		disk.Count(func(project string) (int64, error) { return held[project], nil })
		for range 50 {
			writer := rapid.SampledFrom([]string{"a", "b", "outside"}).Draw(t, "writer")
			held[writer] += rapid.Int64Range(0, (size-held.Total())/2).Draw(t, "bytes")
			for _, project := range []string{"a", "b"} {
				exact := Use{Held: held[project], Free: size - held.Total()}
				if off := disk.Use(project).Room() - exact.Room(); max(off, -off) > exact.Free/100+1<<20 {
					t.Fatalf("the room of %s is off by %d of %d", project, off, exact.Room())
				}
			}
		}
	})
}

func TestDiskNoticesASwapAndOutlastsAFailedMeasurement(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		held, failure := int64(8<<30), error(nil)
		disk := NewDisk(func() int64 { return 1 << 30 })
		disk.Count(func(string) (int64, error) { return held, failure })
		want := func(room int64) {
			t.Helper()
			if got := disk.Use("a").Room(); got != room {
				t.Fatal(got)
			}
			time.Sleep(6 * time.Second)
		}
		want(0)
		held, failure = 0, errors.New("the database is away")
		want(0)
		failure = nil // Another project has taken what this one gave.
		want(1<<30 - 1<<30/9)
	})
}

func TestHoldsAddUp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const size = 16 << 20
		buffers := NewBuffers(size)
		var holds []*Hold
		for range rapid.IntRange(1, 8).Draw(t, "holds") {
			holds = append(holds, buffers.Of(anyProject.Draw(t, "project")).Hold())
		}
		for range 50 {
			hold := rapid.SampledFrom(holds).Draw(t, "hold")
			bytes := rapid.Int64Range(0, size).Draw(t, "bytes")
			if rapid.Bool().Draw(t, "give") {
				hold.Give(min(bytes, hold.bytes))
			} else if !hold.Take(bytes) && hold.bytes+bytes <= Uncounted {
				t.Fatal("a small request is refused")
			}
			var total int64
			for _, each := range holds {
				total += max(0, each.bytes-Uncounted)
			}
			if total > size || buffers.Free() != size-total {
				t.Fatalf("%d are held, and %d free", total, buffers.Free())
			}
		}
		for _, hold := range holds {
			hold.Release()
		}
		if buffers.Free() != size || len(buffers.held) != 0 {
			t.Fatal(buffers.Free(), buffers.held)
		}
	})
}

func TestRequestWaitsForBuffersAndIsThenRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		account := NewBuffers(9 << 20).Of("a")
		first := account.Hold()
		if !first.Take(8 << 20) {
			t.Fatal("a lone project lacks its eight ninths")
		}
		time.AfterFunc(time.Second, first.Release)
		if err := account.Hold().Await(context.Background(), 5<<20); err != nil {
			t.Fatal(err)
		}
		if err := account.Hold().Await(context.Background(), 5<<20); !errdefs.Is(err, errdefs.RateLimited) {
			t.Fatal(err)
		}
	})
}
