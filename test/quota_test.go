package test

import (
	"sync"
	"testing"

	ramet "ramet/sdk/go"
)

func TestQuotaCountsWhatRuns(t *testing.T) {
	s := startServerProcess(t)
	ctx, tenant := bounded(t), s.tenant()
	running := func(want int) {
		t.Helper()
		_, used, err := tenant.Quota(ctx, "tenant")
		equal(t, []any{used, err}, []any{ramet.Use{Sandboxes: want, CPUs: 2 * want, MemoryMiB: 1024 * want}, nil})
	}
	s.script("/", "ramet quota tenant --sandboxes 3; ramet quota tenant --memory-mib 3500")
	refused(t, tenant.SetQuota(ctx, "tenant", ramet.Quota{}), ramet.PermissionDenied, "admin")
	_, _, err := tenant.Quota(ctx, "default")
	refused(t, err, ramet.PermissionDenied, "admin")
	refused(t, errorOf(tenant.Create(ctx, ramet.CreateOptions{MemoryMiB: 3600})), ramet.LimitReached, "3500 MiB")

	var creating sync.WaitGroup
	for range 8 {
		creating.Go(func() {
			if _, err := tenant.Create(ctx, ramet.CreateOptions{}); err != nil && !ramet.Is(err, ramet.LimitReached) {
				t.Error(err)
			}
		})
	}
	creating.Wait()
	all, err := tenant.List(ctx, ramet.Running)
	equal(t, []any{len(all), err}, []any{3, nil})
	s.box(usual) // of another project
	s.kill()
	s.startProcess()
	running(3)

	must(t, errorOf(all[0].Pause(ctx, ramet.PauseOptions{})))
	must(t, all[1].Delete(ctx))
	refused(t, errorOf(all[2].Fork(ctx, ramet.ForkOptions{Count: 3})), ramet.LimitReached, "3 sandboxes")
	running(1)
	children, err := all[2].Fork(ctx, ramet.ForkOptions{Count: 2})
	must(t, err)
	refused(t, errorOf(all[0].Resume(ctx, ramet.ResumeOptions{})), ramet.LimitReached, "3 sandboxes")
	must(t, errorOf(children[0].Promote(ctx, ramet.PromoteOptions{})))
	running(2)
	must(t, errorOf(all[0].Run(ctx, "true")))
	running(3)
	must(t, errorOf(children[1].Pause(ctx, ramet.PauseOptions{})))
	must(t, errorOf(children[1].Promote(ctx, ramet.PromoteOptions{})))
	left, err := tenant.List(ctx, ramet.Running)
	must(t, err)
	running(len(left))
	for _, sandbox := range []*ramet.Sandbox{all[0], all[2]} {
		must(t, sandbox.Delete(ctx))
	}
	running(0)
}
