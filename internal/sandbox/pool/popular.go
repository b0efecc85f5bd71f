package pool

import (
	"context"
	"maps"
	"sync"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/tasks"
)

const (
	// A size is popular from its popularAfter'th use, until it has had none for popularFor.
	popularAfter = 3
	popularFor   = 5 * time.Minute
	maxPopular   = 4
	maxCounted   = 256
)

// popularAllowance is that of a pool which nobody has asked for.
func (p *Provider) popularAllowance() allowance {
	return allowance{size: p.Size / 4, budget: p.memoryBudget() / 2}
}

// countCreate gives a built-in template a pool in each popular size.
func (p *Provider) countCreate(used key) {
	allowed := p.popularAllowance()
	isDefault := used.resources == p.Limits.DefaultResourcesIn(used.resources.Isolation)
	if allowed.size == 0 || isDefault || !used.isShared() {
		return
	}
	p.popularKeys.count(p.Tasks, used, func(ctx context.Context) { p.runPopularPool(ctx, used, allowed) })
}

func (p *Provider) runPopularPool(ctx context.Context, wanted key, allowed allowance) {
	t := p.templates.find(wanted)
	if t == nil {
		return
	}
	defer p.templates.release(t)
	p.runPool(ctx, p.popular, t, allowed)
}

// countPrestart keeps prestarted machines for each popular size.
func (p *Provider) countPrestart(used sandbox.Resources) {
	allowed := p.popularAllowance()
	isDefault := used == p.prestartKey(p.Limits.DefaultResourcesIn(used.Isolation))
	if allowed.size == 0 || isDefault || !p.isPrepared() {
		return
	}
	p.popularPrestarters.count(p.Tasks, used, func(ctx context.Context) { p.runPrestarted(ctx, used, allowed) })
}

// popularity counts the uses of sizes other than the default, which has its pools for good.
type popularity[Size comparable] struct {
	// atOnce makes a size popular from its first use.
	atOnce bool

	mu      sync.Mutex
	bySize  map[Size]*uses
	popular int
}

type uses struct {
	count     int
	last      time.Time
	isPopular bool
	// stop ends a popular size early, and done is closed once it has ended. Both are nil until its work has begun.
	stop context.CancelFunc
	done chan struct{}
}

// count counts a use. If that makes the size popular, it runs keep in the background, with a context that ends when the size no longer is.
func (p *popularity[Size]) count(group *tasks.Group, size Size, keep func(context.Context)) {
	if !p.use(size) {
		return
	}
	done, err := group.Begin()
	if err != nil {
		p.forget(size)
		return
	}
	ctx, stop := context.WithCancel(group.Context())
	ended := p.begin(size, stop)
	go func() {
		defer done()
		defer close(ended)
		defer p.forget(size)
		var keeping sync.WaitGroup
		keeping.Go(func() { keep(ctx) })
		p.awaitDisuse(ctx, size)
		stop()
		keeping.Wait()
	}()
}

// use reports whether it has made a size popular. The caller must then end with forget.
func (p *popularity[Size]) use(size Size) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.bySize, func(_ Size, u *uses) bool { return !u.isPopular && time.Since(u.last) >= popularFor })
	if p.bySize == nil {
		p.bySize = make(map[Size]*uses)
	}
	if p.bySize[size] == nil {
		if len(p.bySize) == maxCounted {
			return false
		}
		p.bySize[size] = &uses{}
	}
	u := p.bySize[size]
	u.count++
	u.last = time.Now()
	isUsedEnough := p.atOnce || u.count >= popularAfter
	if u.isPopular || !isUsedEnough || p.popular == maxPopular {
		return false
	}
	u.isPopular = true
	p.popular++
	return true
}

// begin returns the channel that the caller closes once a popular size has ended.
func (p *popularity[Size]) begin(size Size, stop context.CancelFunc) chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	u := p.bySize[size]
	u.stop = stop
	u.done = make(chan struct{})
	return u.done
}

// end returns once the popular sizes that match are no longer kept.
func (p *popularity[Size]) end(matches func(Size) bool) {
	var ending []chan struct{}
	p.mu.Lock()
	for size, u := range p.bySize {
		if u.stop != nil && matches(size) {
			u.stop()
			ending = append(ending, u.done)
		}
	}
	p.mu.Unlock()
	for _, done := range ending {
		<-done
	}
}

// awaitDisuse returns when a size is no longer popular, or ctx has ended.
func (p *popularity[Size]) awaitDisuse(ctx context.Context, size Size) {
	for {
		p.mu.Lock()
		left := popularFor - time.Since(p.bySize[size].last)
		p.mu.Unlock()
		if left <= 0 || tasks.Sleep(ctx, left) != nil {
			return
		}
	}
}

func (p *popularity[Size]) forget(size Size) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.bySize, size)
	p.popular--
}
