package edge

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"ramet/internal/fleet/routing"
)

const (
	maxWithdrawals = 10000
	withdrawFor    = time.Hour
)

// withdrawalDelays come before the withdrawals of one attempt. There are several, since the create itself may reach a
// region that hung only after its withdrawal.
var withdrawalDelays = []time.Duration{0, time.Second, 4 * time.Second, 15 * time.Second, time.Minute}

// withdraw deletes in the background what an attempt may have made. If that fails, the sandbox's time to live ends it.
func (e *Edge) withdraw(u *upstream, create *http.Request) {
	request := nativeRequest(create, http.MethodPost, "/withdrawals")
	body, _ := json.Marshal(map[string]string{ // Strings always encode.
		"idempotency_key": create.Header.Get(idempotencyHeader),
		"attempt":         create.Header.Get(routing.AttemptHeader),
	})
	select {
	case e.withdrawals <- struct{}{}:
	default:
		return
	}
	e.tasks.Go(func() {
		defer func() { <-e.withdrawals }()
		ctx, cancel := context.WithTimeout(e.ctx, withdrawFor)
		defer cancel()
		if err := u.repeatWithdrawal(ctx, request, body); err != nil {
			e.log.Warn("a sandbox may be left behind until its time runs out", "region", u.name)
		}
	})
}

// repeatWithdrawal stops early once the region has deleted the sandbox, or has refused the request.
func (u *upstream) repeatWithdrawal(ctx context.Context, request *http.Request, body []byte) error {
	for _, delay := range withdrawalDelays {
		if !sleep(ctx, delay) {
			return ctx.Err()
		}
		got, err := u.sendUntilServed(ctx, request, body)
		if err != nil {
			return err
		}
		var withdrawn struct{ Deleted bool }
		if got.status != http.StatusOK || json.Unmarshal(got.body, &withdrawn) != nil || withdrawn.Deleted {
			return nil
		}
	}
	return nil
}

// sendUntilServed repeats a request while the region is silent, failing or busy.
func (u *upstream) sendUntilServed(ctx context.Context, request *http.Request, body []byte) (*response, error) {
	for {
		got, err := u.sendQuick(ctx, request, body)
		if err == nil && got.status < http.StatusInternalServerError && got.status != http.StatusTooManyRequests {
			return got, nil
		}
		if !sleep(ctx, probeInterval) {
			return nil, ctx.Err()
		}
	}
}
