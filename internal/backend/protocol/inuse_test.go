package protocol

import (
	"bytes"
	"slices"
	"testing"
)

func FuzzPagesInUse(f *testing.F) {
	runs := []PagesInUse{{0, 4096, 8192}, {1, 1 << 36, 1<<36 + 4096}}
	whole := append([]byte("a state"), EncodePagesInUse(runs)...)
	if got, err := ReadPagesInUse(bytes.NewReader(whole), int64(len(whole)), 2); err != nil || !slices.Equal(got, runs) {
		f.Fatalf("got %v, %v", got, err)
	}
	f.Add(whole)
	f.Add(whole[20:])
	f.Add(EncodePagesInUse(nil))
	f.Add(EncodePagesInUse([]PagesInUse{{2, 0, 4096}}))
	f.Fuzz(func(t *testing.T, state []byte) {
		got, err := ReadPagesInUse(bytes.NewReader(state), int64(len(state)), 2)
		if err != nil {
			return
		}
		if !bytes.HasSuffix(state, EncodePagesInUse(got)) {
			t.Errorf("%v is not what the state ends with", got)
		}
		if slices.ContainsFunc(got, func(run PagesInUse) bool { return run.Layer >= 2 || run.Start >= run.End }) {
			t.Errorf("%v has an impossible run", got)
		}
	})
}
