package database

import (
	"database/sql/driver"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"
)

// columns maps the names of columns to pointers into a record. The same map serves as the parameters of a write, and as the targets of a read.
type columns = params

// columnNames returns the names of a table's columns, sorted.
func columnNames[Row any](columnsOf func(*Row) columns) []string {
	return slices.Sorted(maps.Keys(columnsOf(new(Row))))
}

// columnList returns the names as a SELECT takes them.
func columnList[Row any](columnsOf func(*Row) columns) string {
	return strings.Join(columnNames(columnsOf), ", ")
}

// insertInto returns an INSERT of one row, with a parameter of the same name for each column.
func insertInto[Row any](table string, columnsOf func(*Row) columns) string {
	names := columnNames(columnsOf)
	return "INSERT INTO " + table + " (" + strings.Join(names, ", ") + ") VALUES (@" + strings.Join(names, ", @") + ")"
}

// assignments returns what follows SET, with a parameter of the same name for each column.
func assignments(names ...string) string {
	var each []string
	for _, name := range names {
		each = append(each, name+" = @"+name)
	}
	return strings.Join(each, ", ")
}

// toMicros returns a time as the tables have it: in microseconds since 1970, or 0 for the zero time.
func toMicros(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMicro()
}

// micros is a column with a time.
type micros struct{ time *time.Time }

func (m micros) Value() (driver.Value, error) { return toMicros(*m.time), nil }

func (m micros) Scan(column any) error {
	number, _ := column.(int64) // The tables are strict.
	if number == 0 {
		*m.time = time.Time{}
		return nil
	}
	*m.time = time.UnixMicro(number).UTC()
	return nil
}

// unsigned is a column with all 64 bits of a number, though the databases have only signed integers.
type unsigned struct{ number *uint64 }

func (u unsigned) Value() (driver.Value, error) { return int64(*u.number), nil }

func (u unsigned) Scan(column any) error {
	signed, _ := column.(int64) // The tables are strict.
	*u.number = uint64(signed)
	return nil
}

// jsonColumn is a column of text with a value in JSON. An empty column leaves the value as it is.
type jsonColumn[Value any] struct{ value *Value }

func asJSON[Value any](value *Value) any { return jsonColumn[Value]{value} }

func (j jsonColumn[Value]) Value() (driver.Value, error) {
	encoded, err := json.Marshal(*j.value)
	return string(encoded), err
}

func (j jsonColumn[Value]) Scan(column any) error {
	var encoded []byte
	switch column := column.(type) {
	case nil:
	case string:
		encoded = []byte(column)
	case []byte:
		encoded = column
	default:
		return fmt.Errorf("a %T is not JSON", column)
	}
	if len(encoded) == 0 {
		return nil
	}
	return json.Unmarshal(encoded, j.value)
}

// collectionColumn is a column with a list or a map in JSON. It is empty if the collection is, which indexes and triggers rely on.
type collectionColumn[Collection any] struct{ jsonColumn[Collection] }

func asJSONOrEmpty[Collection any](value *Collection) any {
	return collectionColumn[Collection]{jsonColumn[Collection]{value}}
}

func (c collectionColumn[Collection]) Value() (driver.Value, error) {
	if reflect.ValueOf(c.value).Elem().Len() == 0 {
		return "", nil
	}
	return c.jsonColumn.Value()
}

// words is a result with a list whose items are separated by spaces.
type words struct{ list *[]string }

func (w words) Scan(column any) error {
	text, _ := column.(string) // Null is an empty list.
	*w.list = strings.Fields(text)
	return nil
}
