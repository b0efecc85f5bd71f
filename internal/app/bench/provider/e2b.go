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
	key := os.Getenv("E2B_API_KEY")
	if key == "" {
		return nil, errors.New("E2B_API_KEY is not set")
	}
	domain := cmp.Or(os.Getenv("E2B_DOMAIN"), "e2b.app")
	url := cmp.Or(os.Getenv("E2B_API_URL"), "https://api."+domain)
	return &e2b{web: newWeb(url, "X-Api-Key", key), domain: domain}, nil
}

// envdPort is where E2B's agent listens in each sandbox.
const envdPort = "49983"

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

func (e *e2b) Exec(ctx context.Context, id, line string) (string, error) {
	stored, _ := e.handles.Load(id)
	handle, _ := stored.(e2bHandle)
	url := cmp.Or(os.Getenv("E2B_SANDBOX_URL"), "https://"+envdPort+"-"+id+"."+cmp.Or(handle.Domain, e.domain))
	header := http.Header{
		"Content-Type":             {"application/connect+json"},
		"Connect-Protocol-Version": {"1"},
		"E2b-Sandbox-Id":           {id},
		"E2b-Sandbox-Port":         {envdPort},
		"X-Access-Token":           {handle.EnvdAccessToken},
	}
	message, err := json.Marshal(object{"process": object{"cmd": "/bin/bash", "args": []string{"-l", "-c", line}}})
	if err != nil {
		return "", err
	}
	frames, err := e.send(ctx, http.MethodPost, url+"/process.Process/Start", header, inFrame(message))
	if err != nil {
		return "", err
	}
	return readProcessEvents(frames)
}

// frameHeaderSize is that of a message in a stream of the Connect protocol: one byte of flags, and four of length.
const frameHeaderSize = 5

func inFrame(message []byte) []byte {
	header := binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message)))
	return append(header, message...)
}

// readProcessEvents returns a command's output, and fails unless the command has exited with 0.
func readProcessEvents(frames []byte) (stdout string, err error) {
	var stderr string
	for len(frames) >= frameHeaderSize {
		length := int(binary.BigEndian.Uint32(frames[1:]))
		end := min(frameHeaderSize+length, len(frames))
		var message struct {
			Event struct {
				Data struct{ Stdout, Stderr []byte }
				End  *struct{ ExitCode int }
			}
			Error json.RawMessage
		}
		if err := json.Unmarshal(frames[frameHeaderSize:end], &message); err != nil {
			return stdout, err
		}
		if message.Event.End != nil {
			return stdout, exited(message.Event.End.ExitCode, stderr)
		}
		if message.Error != nil {
			return stdout, fmt.Errorf("%.300s", message.Error)
		}
		stdout += string(message.Event.Data.Stdout)
		stderr += string(message.Event.Data.Stderr)
		frames = frames[end:]
	}
	return stdout, errNoEnd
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
