package provider

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync"
)

// e2b reads the same variables as E2B's own clients.
type e2b struct {
	web
	domain string
	// handles has an e2bHandle by id.
	handles sync.Map
}

type e2bHandle struct{ SandboxID, Domain, EnvdAccessToken string }

func openE2B(context.Context) (Provider, error) {
	key, domain := os.Getenv("E2B_API_KEY"), cmp.Or(os.Getenv("E2B_DOMAIN"), "e2b.app")
	if key == "" {
		return nil, errors.New("E2B_API_KEY is not set")
	}
	return &e2b{web: newWeb(cmp.Or(os.Getenv("E2B_API_URL"), "https://api."+domain), "X-Api-Key", key), domain: domain}, nil
}

func (e *e2b) Version() string { return "E2B's API at " + e.url }

func (e *e2b) obtain(ctx context.Context, path string, body object) (string, error) {
	var handle e2bHandle
	body["timeout"] = lifetime.Seconds()
	err := e.call(ctx, http.MethodPost, path, body, &handle)
	e.handles.Store(handle.SandboxID, handle)
	return handle.SandboxID, err
}

func (e *e2b) Create(ctx context.Context, size Size) (string, error) {
	if size != (Size{}) {
		return "", unsupported("its sizes are its templates'")
	}
	return e.obtain(ctx, "/sandboxes", object{"templateID": "base", "secure": true})
}

func (e *e2b) Exec(ctx context.Context, id, line string) (stdout string, _ error) {
	stored, _ := e.handles.Load(id)
	handle, _ := stored.(e2bHandle)
	message, _ := json.Marshal(object{"process": object{"cmd": "/bin/bash", "args": []string{"-l", "-c", line}}}) // It is plain data.
	url := cmp.Or(os.Getenv("E2B_SANDBOX_URL"), "https://49983-"+id+"."+cmp.Or(handle.Domain, e.domain))
	frames, err := e.send(ctx, http.MethodPost, url+"/process.Process/Start", http.Header{
		"Content-Type": {"application/connect+json"}, "Connect-Protocol-Version": {"1"}, "E2b-Sandbox-Id": {id}, "E2b-Sandbox-Port": {"49983"}, "X-Access-Token": {handle.EnvdAccessToken},
	}, append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...))
	stderr := ""
	for err == nil && len(frames) >= 5 {
		end := 5 + min(int(binary.BigEndian.Uint32(frames[1:])), len(frames)-5)
		var frame struct {
			Event struct {
				Data struct{ Stdout, Stderr []byte }
				End  *struct{ ExitCode int }
			}
			Error json.RawMessage
		}
		if err, frames = json.Unmarshal(frames[5:end], &frame), frames[end:]; frame.Event.End != nil {
			return stdout, exited(frame.Event.End.ExitCode, stderr)
		} else if frame.Error != nil {
			err = fmt.Errorf("%.300s", frame.Error)
		}
		stdout, stderr = stdout+string(frame.Event.Data.Stdout), stderr+string(frame.Event.Data.Stderr)
	}
	return stdout, cmp.Or(err, errors.New("the command's stream has no end"))
}

func (e *e2b) Fork(ctx context.Context, id string, count int) (ids []string, err error) {
	var results []struct{ Sandbox *e2bHandle }
	err = e.call(ctx, http.MethodPost, "/sandboxes/"+id+"/fork", object{"count": count, "timeout": lifetime.Seconds()}, &results)
	for _, result := range results {
		if result.Sandbox != nil {
			e.handles.Store(result.Sandbox.SandboxID, *result.Sandbox)
			ids = append(ids, result.Sandbox.SandboxID)
		}
	}
	return ids, err
}

func (e *e2b) Pause(ctx context.Context, id string) error {
	return e.call(ctx, http.MethodPost, "/sandboxes/"+id+"/pause", object{}, nil)
}

func (e *e2b) Resume(ctx context.Context, id string) error {
	_, err := e.obtain(ctx, "/sandboxes/"+id+"/connect", object{})
	return err
}

func (e *e2b) Delete(ctx context.Context, id string) error {
	e.handles.Delete(id)
	return e.call(ctx, http.MethodDelete, "/sandboxes/"+id, nil, nil)
}
