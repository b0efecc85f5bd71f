package native

import (
	"reflect"
	"slices"
	"strings"

	"ramet/internal/sys/errdefs"
)

// withFieldsOf returns base with some fields of another value, which are named as in JSON.
func withFieldsOf[T any](base, other T, names []string) (T, error) {
	fields := reflect.VisibleFields(reflect.TypeFor[T]())
	for _, name := range names {
		i := slices.IndexFunc(fields, func(field reflect.StructField) bool {
			inJSON, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			return inJSON == name && !field.Anonymous
		})
		if i < 0 {
			return base, errdefs.Field("only", "%.100q is not the name of a field of the body", name)
		}
		reflect.ValueOf(&base).Elem().FieldByIndex(fields[i].Index).Set(reflect.ValueOf(other).FieldByIndex(fields[i].Index))
	}
	return base, nil
}
