package api

import (
	"bytes"
	"context"
	"errors"
	"io"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"
)

type someBytes int

func (left *someBytes) Take(bytes int) bool {
	*left -= someBytes(bytes)
	return *left >= 0
}

func TestReadAheadKeepsEveryByte(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sent := bytes.Repeat(rapid.SliceOfN(rapid.Byte(), 0, 7).Draw(t, "part"), rapid.IntRange(0, 50_000).Draw(t, "times"))
		allowance := someBytes(rapid.IntRange(0, 3).Draw(t, "steps") * readAheadStep)
		var got []byte
		err := ReadAhead(context.Background(), iotest.HalfReader(bytes.NewReader(sent)), &allowance, func(_ context.Context, body io.Reader) (err error) {
			got, err = io.ReadAll(body)
			return err
		})
		if err != nil || !bytes.Equal(got, sent) {
			t.Fatalf("%d of %d bytes arrived: %v", len(got), len(sent), err)
		}
	})
}

func TestReadAheadFindsACutThatNobodyHasReached(t *testing.T) {
	cut := errors.New("cut off")
	body := io.MultiReader(bytes.NewReader(make([]byte, 4<<20)), iotest.ErrReader(cut))
	err := ReadAhead(context.Background(), body, new(someBytes(maxReadAhead)), func(ctx context.Context, _ io.Reader) error {
		<-ctx.Done()
		return context.Cause(ctx)
	})
	if !errors.Is(err, cut) {
		t.Fatal(err)
	}
}
