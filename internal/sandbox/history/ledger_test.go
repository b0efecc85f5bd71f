package history

import (
	"fmt"
	"maps"
	"reflect"
	"testing"

	"pgregory.net/rapid"

	"ramet/internal/sandbox"
)

// freeableOf is the definition: what some steps have, and the last of them lacks.
func freeableOf(steps []sandbox.Usage) (total int64) {
	all := make(sandbox.Usage)
	for _, files := range steps {
		maps.Copy(all, files)
	}
	for file, bytes := range all {
		if _, stays := steps[len(steps)-1][file]; !stays {
			total += bytes
		}
	}
	return total
}

func TestLedgerDropsTheFewestStepsThatFreeEnough(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const most = 100
		book := newLedger()
		var kept []sandbox.Usage
		oldest := 0
		for number := range rapid.IntRange(1, 40).Draw(t, "steps") {
			files := make(sandbox.Usage)
			if number > 0 { // It goes on from the last step, or is a rewind.
				from := rapid.SampledFrom([]sandbox.Usage{kept[len(kept)-1], rapid.SampledFrom(kept).Draw(t, "target")}).Draw(t, "from")
				maps.Copy(files, from)
			}
			delete(files, fmt.Sprint(rapid.IntRange(0, number).Draw(t, "removed")))
			files[fmt.Sprint(number)] = rapid.Int64Range(0, 2*most).Draw(t, "written")
			added, _ := book.add(number, files)
			if added != files[fmt.Sprint(number)] {
				t.Fatalf("step %d has added %d of %v", number, added, files)
			}
			kept = append(kept, files)
			want := -1
			for freeableOf(kept) > most {
				kept = kept[1:]
				want = oldest
				oldest++
			}
			if got := book.fit(most); got != want || book.freeable() != freeableOf(kept) {
				t.Fatalf("dropped up to %d, which leaves %d; want %d and %d", got, book.freeable(), want, freeableOf(kept))
			}
		}
	})
}

func TestLedgerDoesNotGrowWithAge(t *testing.T) {
	book := newLedger()
	for number := range 20_000 {
		book.add(number, sandbox.Usage{"workspace": 5 << 30, fmt.Sprint("layer", number/10): 1, fmt.Sprint("state", number): 1})
		book.drop(number - sandbox.DefaultSteps)
	}
	listed := 0
	for _, entry := range book.entries {
		listed += len(entry.files)
	}
	const files = 1 + sandbox.DefaultSteps/10 + sandbox.DefaultSteps
	if got := []int{len(book.entries), len(book.files), listed, book.fit(sandbox.DefaultHistoryMiB << 20)}; !reflect.DeepEqual(got, []int{sandbox.DefaultSteps, files, files, -1}) {
		t.Fatal(got)
	}
}

func TestStepsThatAreAwayCountAsTheyDidHere(t *testing.T) {
	here := map[string]sandbox.Usage{"pause": {"workspace": 5000, "state": 3}}
	steps := []sandbox.Step{{Number: 0, Snapshot: "a", Bytes: 10}, {Number: 1, Snapshot: "b", Bytes: 5000, Replaced: 7}}
	book := readLedger(steps, "pause", func(name string) sandbox.Usage { return here[name] })
	added, replaced := book.add(2, sandbox.Usage{"workspace": 5000, "next state": 4})
	if got := []int64{added, replaced, book.freeable()}; !reflect.DeepEqual(got, []int64{4, 3, 7 + 3}) {
		t.Fatal(got)
	}
}

func TestEachDroppedStepIsAccountedFor(t *testing.T) {
	recorded := []sandbox.Drop{{First: 3, Last: 5, Limit: sandbox.StepsLimit}, {First: 8, Last: 9, Limit: sandbox.MiBLimit}}
	for _, each := range []struct {
		from, oldest int
		want         []sandbox.Drop
	}{
		{0, 12, []sandbox.Drop{{First: 0, Last: 2}, recorded[0], {First: 6, Last: 7}, recorded[1], {First: 10, Last: 11}}},
		{4, 6, []sandbox.Drop{{First: 4, Last: 5, Limit: sandbox.StepsLimit}}},
		{8, 9, []sandbox.Drop{{First: 8, Last: 8, Limit: sandbox.MiBLimit}}},
	} {
		if got := coverWithDrops(recorded, each.from, each.oldest); !reflect.DeepEqual(got, each.want) {
			t.Errorf("from %d to %d: %+v", each.from, each.oldest, got)
		}
	}
}
