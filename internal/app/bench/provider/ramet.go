package provider

import (
	"cmp"
	"context"
	"time"

	ramet "ramet/sdk/go"
)

// lifetime outlasts the longest method, and ends what a killed benchmark leaves behind.
const lifetime = 15 * time.Minute

type native struct {
	client    *ramet.Client
	isolation string
}

// Ramet opens a server through the Go SDK, which here tries nothing twice, as no other provider's client does.
func Ramet(config ramet.Config, isolation string) Opener {
	return func(context.Context) (Provider, error) {
		return native{ramet.NewClient(ramet.Config{URL: config.URL, APIKey: config.APIKey, RetryFor: -1}), isolation}, nil
	}
}

func (n native) Version() string { return "Ramet's API at " + n.client.Config().URL }
func (n native) Close()          { n.client.Close() }

func (n native) Create(ctx context.Context, size Size) (string, error) {
	sandbox, err := n.client.Create(ctx, ramet.CreateOptions{CPUs: size.CPUs, MemoryMiB: size.MemoryMiB, Isolation: n.isolation, TTL: lifetime})
	if err != nil {
		return "", err
	}
	return sandbox.ID, nil
}

func (n native) Exec(ctx context.Context, id, line string) (string, error) {
	result, err := n.client.Sandbox(id).Run(ctx, line)
	return result.Stdout, cmp.Or(err, exited(result.ExitCode, result.Stderr))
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
