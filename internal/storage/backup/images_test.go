package backup

import (
	"errors"
	"slices"
	"testing"

	"ramet/internal/image/layerdata"
)

func TestEachBlockIsAddedOnce(t *testing.T) {
	const block = layerdata.BlockSize
	run := func(offset, length, address int64) layerdata.Run {
		return layerdata.Run{Offset: offset * block, Length: length * block, Address: address * block}
	}
	added := newBlockSet(16 * block)
	var got []layerdata.Run
	note := func(part layerdata.Run) error {
		got = append(got, part)
		return nil
	}
	for _, each := range []layerdata.Run{run(0, 2, 7), run(2, 2, 7), run(0, 11, 5)} {
		if err := added.addEach(each, note); err != nil {
			t.Fatal(err)
		}
	}
	if want := []layerdata.Run{run(0, 2, 7), run(0, 2, 5), run(4, 7, 9)}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if err := added.addEach(run(0, 1, 99), note); !errors.Is(err, layerdata.ErrDamagedMap) {
		t.Errorf("a run beyond the content gives %v", err)
	}
}
