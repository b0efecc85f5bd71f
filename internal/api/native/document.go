package native

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/danielgtaylor/huma/v2"

	"ramet/internal/api"
)

const introduction = `Isolated Linux machines for AI agents.

In a request, an optional body or member that is null counts as left out, and so does an optional parameter that is empty.
An unknown one is refused with 400, as is a parameter that is repeated and no array.
So is a request that fits its schema but breaks a rule, which the message then gives.
A URL and headers of more than 64 KiB together get 431, in plain text.

A later server may add members to any answer, and values to any x-extensible-enum.`

// Document returns the OpenAPI document.
var Document = sync.OnceValues(buildDocument)

func (s *server) serveDocument(w http.ResponseWriter, r *http.Request) {
	document, err := Document()
	if err != nil {
		writeError(w, s.publicError(r.Context(), err))
		return
	}
	w.Header().Set("Content-Type", "application/openapi+json")
	_, _ = w.Write(document) // The client may have gone.
}

// These take the place of names that Java, PHP, Ruby, Rust or Swift have of their own.
var schemaNames = map[string]string{
	"Error": "ErrorBody", "Exit": "ProcessExit", "File": "FileInfo", "Port": "PortAccess", "Process": "SandboxProcess", "Ref": "StateRef", "Signal": "SignalProcess",
}

func schemaName(t reflect.Type, hint string) string {
	name := huma.DefaultSchemaNamer(t, hint)
	return cmp.Or(schemaNames[name], name)
}

// walk visits a schema, and all that it is made of.
func walk(schemas huma.Registry, schema *huma.Schema, visit func(*huma.Schema)) {
	if schema == nil {
		return
	}
	visit(schema)
	values, _ := schema.AdditionalProperties.(*huma.Schema)
	first, _ := schema.Extensions[firstSchema].(*huma.Schema)
	for _, part := range []*huma.Schema{schemas.SchemaFromRef(schema.Ref), schema.Items, values, first} {
		walk(schemas, part, visit)
	}
	for _, property := range schema.Properties {
		walk(schemas, property, visit)
	}
}

// setFormat says what generators would otherwise get wrong.
func setFormat(schema *huma.Schema) {
	if schema.ContentEncoding == "base64" {
		schema.Format = "byte"
	}
	if schema.Format == "int32" && schema.Maximum == nil { // The library gives a uint32 that format too.
		schema.Format = "int64"
		schema.Maximum = new(float64(math.MaxUint32))
	}
}

func makeExtensible(schema *huma.Schema) {
	values := api.Map(schema.Enum, func(value any) string { return fmt.Sprint(value) })
	schema.Description = strings.TrimSpace(fmt.Sprintf("One of: %s. %s", strings.Join(values, ", "), schema.Description))
	schema.Extensions = map[string]any{"x-extensible-enum": schema.Enum}
	schema.Enum = nil
}

func buildDocument() ([]byte, error) {
	// The document gets a server of its own, since the changes below must not affect the validation of requests.
	document := newServer(api.Services{}).operations.OpenAPI()
	schemas := document.Components.Schemas

	buildBody := document.Paths[prefix+"/templates/{name}/build"].Post.RequestBody
	buildBody.Required = true
	buildBody.Content[octetStream].Schema.Extensions = map[string]any{firstSchema: schemaOf[BuildTemplate](schemas)}

	inRequests := make(map[*huma.Schema]bool)
	inResponses := make(map[*huma.Schema]bool)
	for _, op := range operationsOf(document) {
		forbidEmptyParameters(op)
		collectSchemas(schemas, orZero(op.RequestBody).Content, inRequests)
		for _, response := range op.Responses {
			collectSchemas(schemas, response.Content, inResponses)
		}
	}
	// A client that was generated today must not refuse a later server's response.
	for schema := range inResponses {
		if schema.AdditionalProperties == false {
			schema.AdditionalProperties = nil
		}
		if schema.Enum != nil && !inRequests[schema] {
			makeExtensible(schema)
		}
	}
	for _, named := range schemas.Map() {
		walk(schemas, named, setFormat)
	}
	return json.MarshalIndent(document, "", "  ")
}

func operationsOf(document *huma.OpenAPI) []*huma.Operation {
	var all []*huma.Operation
	for _, path := range document.Paths {
		all = append(all, path.Get, path.Put, path.Post, path.Patch, path.Delete)
	}
	return slices.DeleteFunc(all, func(op *huma.Operation) bool { return op == nil })
}

// forbidEmptyParameters documents that an empty query parameter counts as missing.
func forbidEmptyParameters(op *huma.Operation) {
	for _, parameter := range op.Parameters {
		if parameter.Required && parameter.In == "query" && parameter.Schema.Type == huma.TypeString {
			parameter.Schema.MinLength = new(1)
		}
	}
}

func collectSchemas(schemas huma.Registry, contents map[string]*huma.MediaType, into map[*huma.Schema]bool) {
	for _, content := range contents {
		line, _ := content.Extensions[lineSchema].(*huma.Schema)
		walk(schemas, cmp.Or(line, content.Schema), func(schema *huma.Schema) { into[schema] = true })
	}
}
