package gateway

import (
	"ramet/internal/network/gateway/budget"
)

// claimStep is the unit in which a steppedClaim counts. Less than one step is free, which is enough for most sandboxes.
const claimStep = 64 << 10

// steppedClaim claims the memory of a table that grows and shrinks. Its owner's lock guards it.
type steppedClaim struct {
	// claim is nil until the table has needed a whole step.
	claim   *budget.Claim
	claimed int64
}

// resize brings the claim in line with the table's size, or says why the budget has no room. evict is as for Account.Take.
func (c *steppedClaim) resize(account *budget.Account, bytes int64, evict func(reason error)) error {
	needed := bytes / claimStep * claimStep
	var err error
	switch {
	case needed == c.claimed:
	case needed < c.claimed:
		c.claim.Shrink(budget.Amount{budget.Memory: c.claimed - needed})
	case c.claim == nil:
		c.claim, err = account.Take(budget.Amount{budget.Memory: needed}, evict)
	default:
		err = c.claim.Grow(budget.Amount{budget.Memory: needed - c.claimed})
	}
	if err != nil {
		return err
	}
	c.claimed = needed
	return nil
}

func (c *steppedClaim) release() {
	if c.claim != nil {
		c.claim.Release()
	}
	*c = steppedClaim{}
}
