package session

import (
	"encoding/json"
	"testing"
	"unicode/utf8"
)

func FuzzCellEvent(f *testing.F) {
	f.Add([]byte("{\"type\":\"result\",\"result\":{\"data\":{\"text/plain\":\"\xff\"}}}"))
	f.Add([]byte(`{"type":"end"}`))
	f.Fuzz(func(t *testing.T, line []byte) {
		event := parseCellEvent(line)
		encoded, err := json.Marshal(event)
		whole := map[string]bool{"stdout": true, "stderr": true, "truncated": true, "result": event.Result != nil, "error": event.Error != nil}
		if err != nil || !utf8.Valid(encoded) || !whole[event.Type] {
			t.Fatalf("%+v, %v", event, err)
		}
	})
}
