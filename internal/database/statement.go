package database

import (
	"database/sql/driver"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"strings"
)

// params are the values of a query's parameters, by name. A value may be a pointer, or one of the types in columns.go.
type params map[string]any

// with adds to the parameters, and returns them.
func (p params) with(more params) params {
	maps.Copy(p, more)
	return p
}

// statement is a query in which parameters are written @name.
type statement struct {
	query  string
	params params
	// ifUnchanged, unless it is nil, is the error with which the statement fails if it changes no row.
	ifUnchanged error
}

func newStatement(query string, values params) statement {
	return statement{query: query, params: values}
}

// boundStatement is a statement in the form that the driver takes.
type boundStatement struct {
	text        string
	values      []any
	ifUnchanged error
}

// compiledQuery has the driver's placeholders in its text, and the name of each.
type compiledQuery struct {
	text  string
	names []string
}

var parameter = regexp.MustCompile(`@[a-z][a-z0-9_]*`)

func (p *pool) compile(query string) *compiledQuery {
	if known, ok := p.compiled.Load(query); ok {
		return known.(*compiledQuery)
	}
	compiled := new(compiledQuery)
	compiled.text = parameter.ReplaceAllStringFunc(query, func(found string) string {
		compiled.names = append(compiled.names, found[1:])
		return p.driver.placeholder(len(compiled.names))
	})
	p.compiled.Store(query, compiled)
	return compiled
}

func (p *pool) bind(s statement) (boundStatement, error) {
	compiled := p.compile(s.query)
	values, err := appendValues(make([]any, 0, len(compiled.names)), compiled.names, s.params)
	return boundStatement{text: compiled.text, values: values, ifUnchanged: s.ifUnchanged}, err
}

// bindInsert makes one INSERT for many rows, which saves a round trip for each.
func (p *pool) bindInsert(table string, names []string, rows []columns, ending string) (boundStatement, error) {
	var text strings.Builder
	text.WriteString("INSERT INTO " + table + " (" + strings.Join(names, ", ") + ") VALUES ")
	values := make([]any, 0, len(rows)*len(names))
	placeholders := make([]string, len(names))
	for i, row := range rows {
		if i > 0 {
			text.WriteString(", ")
		}
		for j := range placeholders {
			placeholders[j] = p.driver.placeholder(len(values) + j + 1)
		}
		text.WriteString("(" + strings.Join(placeholders, ", ") + ")")

		var err error
		values, err = appendValues(values, names, row)
		if err != nil {
			return boundStatement{}, err
		}
	}
	text.WriteString(ending)
	return boundStatement{text: text.String(), values: values}, nil
}

func appendValues(values []any, names []string, from params) ([]any, error) {
	for _, name := range names {
		given, ok := from[name]
		if !ok {
			return nil, fmt.Errorf("a query has no value for @%s", name)
		}
		value, err := driverValue(given)
		if err != nil {
			return nil, fmt.Errorf("the value of @%s: %w", name, err)
		}
		values = append(values, value)
	}
	return values, nil
}

// driverValue returns one of the basic types of database/sql. A slice stays as it is, since PostgreSQL takes it for an array.
func driverValue(given any) (any, error) {
	switch value := given.(type) {
	case *string:
		return *value, nil
	case driver.Valuer:
		return value.Value()
	}
	if reflect.ValueOf(given).Kind() == reflect.Slice {
		return given, nil
	}
	return driver.DefaultParameterConverter.ConvertValue(given)
}
