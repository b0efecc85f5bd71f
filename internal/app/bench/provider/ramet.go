package provider

import (
	"context"

	ramet "ramet/sdk/go"
)

type native struct {
	client    *ramet.Client
	isolation string
}

// Ramet opens a server through the Go SDK. Retries are turned off, since the other providers' clients have none.
func Ramet(config ramet.Config, isolation string) Opener {
	return func(context.Context) (Provider, error) {
		return native{ramet.NewClient(ramet.Config{URL: config.URL, APIKey: config.APIKey, RetryFor: -1}), isolation}, nil
	}
}

func (n native) Version() string { return "Ramet's API at " + n.client.Config().URL }

func (n native) Close() { n.client.Close() }

func (n native) Create(ctx context.Context, size Size) (string, error) {
	sandbox, err := n.client.Create(ctx, ramet.CreateOptions{CPUs: size.CPUs, MemoryMiB: size.MemoryMiB, Isolation: n.isolation, TTL: lifetime})
	if err != nil {
		return "", err
	}
	return sandbox.ID, nil
}

func (n native) Exec(ctx context.Context, id, line string) (string, error) {
	result, err := n.client.Sandbox(id).Run(ctx, line)
	if err != nil {
		return result.Stdout, err
	}
	return result.Stdout, exited(result.ExitCode, result.Stderr)
}

func (n native) Fork(ctx context.Context, id string, count int) (ids []string, _ error) {
	children, err := n.client.Sandbox(id).Fork(ctx, ramet.ForkOptions{Count: count})
	for _, child := range children {
		ids = append(ids, child.ID)
	}
	return ids, err
}

func (n native) Pause(ctx context.Context, id string) error {
	_, err := n.client.Sandbox(id).Pause(ctx, ramet.PauseOptions{})
	return err
}

func (n native) Resume(ctx context.Context, id string) error {
	_, err := n.client.Sandbox(id).Resume(ctx, ramet.ResumeOptions{})
	return err
}

func (n native) Delete(ctx context.Context, id string) error { return n.client.Sandbox(id).Delete(ctx) }
