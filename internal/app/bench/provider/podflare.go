package provider

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
)

type podflare struct{ web }

func openPodflare(context.Context) (Provider, error) {
	url := cmp.Or(os.Getenv("PODFLARE_API_URL"), os.Getenv("PODFLARE_HOSTD_URL"))
	key := os.Getenv("PODFLARE_API_KEY")
	if url == "" || key == "" {
		return nil, errors.New("PODFLARE_API_URL and PODFLARE_API_KEY are not both set")
	}
	return podflare{newWeb(url, "Authorization", "Bearer "+key)}, nil
}

func (p podflare) Version() string { return "Podflare's API at " + p.url }

func (p podflare) Create(ctx context.Context, size Size) (string, error) {
	if size.CPUs != 0 {
		return "", unsupported("it takes no number of CPUs")
	}
	var made struct{ ID string }
	err := p.call(ctx, http.MethodPost, "/v1/sandboxes", object{}, &made)
	return made.ID, err
}

func (p podflare) Exec(ctx context.Context, id, line string) (string, error) {
	body, err := json.Marshal(object{"code": line, "language": "bash"})
	if err != nil {
		return "", err
	}
	events, err := p.send(ctx, http.MethodPost, p.url+"/v1/sandboxes/"+id+"/exec", p.header, body)
	if err != nil {
		return "", err
	}
	printed := make(map[string]string)
	for line := range bytes.Lines(events) {
		var event struct {
			Type string
			Data any
		}
		_ = json.Unmarshal(line, &event) // The server sends empty lines to keep the stream alive.
		if code, isNumber := event.Data.(float64); isNumber && event.Type == "exit" {
			return printed["stdout"], exited(int(code), printed["stderr"])
		}
		printed[event.Type] += fmt.Sprintln(event.Data)
	}
	return "", errNoEnd
}

func (p podflare) Fork(ctx context.Context, id string, count int) ([]string, error) {
	var made struct{ Children []string }
	err := p.call(ctx, http.MethodPost, "/v1/sandboxes/"+id+"/fork", object{"n": count}, &made)
	return made.Children, err
}

func (podflare) Pause(context.Context, string) error {
	return unsupported("it pauses only a sandbox that was made persistent")
}

func (p podflare) Resume(ctx context.Context, id string) error { return p.Pause(ctx, id) }

func (p podflare) Delete(ctx context.Context, id string) error {
	return p.call(ctx, http.MethodDelete, "/v1/sandboxes/"+id, nil, nil)
}
