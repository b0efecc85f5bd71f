package database

import (
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"ramet/internal/sandbox"
)

// filledRecord returns a running sandbox in which every field has a value. Each string and number differs from the others, and from those of another seed.
func filledRecord(seed int) sandbox.Record {
	var record sandbox.Record
	fill(reflect.ValueOf(&record).Elem(), &seed)
	record.State = sandbox.Running
	record.Archived = false             // The store derives this field.
	record.Network.BindsSecrets = false // Only a request has this one.
	return record
}

func fill(value reflect.Value, counter *int) {
	*counter++
	if value.Type() == reflect.TypeFor[time.Time]() {
		value.Set(reflect.ValueOf(time.UnixMicro(int64(*counter)).UTC()))
		return
	}
	switch value.Kind() {
	case reflect.Struct:
		for _, field := range value.Fields() {
			fill(field, counter)
		}
	case reflect.String:
		value.SetString(time.Duration(*counter).String())
	case reflect.Int, reflect.Int64:
		value.SetInt(int64(*counter))
	case reflect.Float64:
		value.SetFloat(float64(*counter))
	case reflect.Bool:
		value.SetBool(true)
	}
}

// everyFieldOfASandboxIsStored fails when a field is added to the record, and not to sandboxColumns.
func everyFieldOfASandboxIsStored(t *testing.T, open func() *DB) {
	s, ctx := open(), t.Context()
	record := filledRecord(0)
	record.Node = s.dialect.nodeName()
	check(t, s.Sandboxes.InsertSandboxes(ctx, record))
	got, err := s.Sandboxes.SandboxOfAnyProject(ctx, record.ID)
	same(t, got, err, record)

	// An update changes every field but those that are copied below.
	other := filledRecord(1000)
	other.ID = record.ID
	other.Persistent = false
	other.WasPaused = false
	other.LossReported = false
	want := other
	want.Project = record.Project
	want.Name = record.Name
	want.Group = record.Group
	want.ParentID = record.ParentID
	want.Template = record.Template
	want.Image = record.Image
	want.Defaults = record.Defaults
	want.History = record.History
	want.Isolation = record.Isolation
	want.GPUs = record.GPUs
	want.MaxProcesses = record.MaxProcesses
	want.Node = record.Node
	want.NodePrice = record.NodePrice
	want.CreatedAt = record.CreatedAt
	want.IdempotencyKey = record.IdempotencyKey
	want.Fingerprint = record.Fingerprint
	want.Attempt = record.Attempt
	check(t, s.Sandboxes.UpdateSandbox(ctx, &other))
	got, err = s.Sandboxes.SandboxOfAnyProject(ctx, record.ID)
	same(t, got, err, want)
}

func anImportKeepsEveryFieldOfASandbox(t *testing.T, url string) {
	ctx := t.Context()
	single := openAt(t, filepath.Join(t.TempDir(), "db"))
	record := filledRecord(0)
	check(t, single.Sandboxes.InsertSandboxes(ctx, record))

	s, err := OpenPostgres(ctx, url)
	check(t, err)
	defer func() { check(t, s.Close()) }()
	check(t, s.Import(ctx, single, "a", "disk"))
	record.Node = "a"
	got, err := s.Sandboxes.SandboxOfAnyProject(ctx, record.ID)
	same(t, got, err, record)
	done, err := s.CheckImport(ctx, "disk")
	same(t, done, err, true)
}
