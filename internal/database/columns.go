package database

import (
	"database/sql"
	"encoding/json"
	"slices"
	"strings"
	"time"
)

func toMicros(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMicro()
}

func fromMicros(micros int64) time.Time {
	if micros == 0 {
		return time.Time{}
	}
	return time.UnixMicro(micros).UTC()
}

// micros scans a time.
type micros struct{ to *time.Time }

func (m micros) Scan(column any) error {
	number, _ := column.(int64) // The tables are strict.
	*m.to = fromMicros(number)
	return nil
}

func scanOne[Value any](rows *sql.Rows) (value Value, err error) {
	err = rows.Scan(&value)
	return value, err
}

// valuesOf returns what follows VALUES, and its arguments.
func valuesOf(rows [][]any) (slots string, values []any) {
	row := ", (?" + strings.Repeat(", ?", len(rows[0])-1) + ")"
	return strings.Repeat(row, len(rows))[2:], slices.Concat(rows...)
}

func encode(value any) string {
	encoded, _ := json.Marshal(value) // Plain data always encodes.
	return string(encoded)
}

// decode leaves a value as it is for an empty column.
func decode(column []byte, value any) error {
	if len(column) == 0 {
		return nil
	}
	return json.Unmarshal(column, value)
}
