package gateway

import (
	"ramet/internal/network/gateway/control"
)

// maxResends bounds the configs that the server is asked for at a time, since each may be large and may be dropped again.
const maxResends = 8

// apply puts a config in force, for the open connections too. Large rules and secrets count towards the budget.
func (l *virtualLink) apply(config *control.NetworkConfig) {
	next := l.gateway.compile(config)
	l.configuring.Lock()
	defer l.configuring.Unlock()
	l.throttle.Set(next.limits.KiBPerSecond)
	l.account.SetMaxBytes(maxBytesFor(next.limits))
	if err := l.configClaim.resize(l.account, configBytes(config), l.evictConfig); err != nil {
		l.dropConfigLocked(next, err)
		return
	}
	l.switchConfigLocked(next)
}

func (l *virtualLink) evictConfig(reason error) {
	l.configuring.Lock()
	defer l.configuring.Unlock()
	if l.ctx.Err() != nil {
		return // The link is closed, and its address may belong to another by now.
	}
	l.dropConfigLocked(l.config.Load(), reason)
}

// dropConfigLocked frees a config's rules and secrets. The sandbox can reach nothing until the server has sent them again.
func (l *virtualLink) dropConfigLocked(config *sandboxConfig, reason error) {
	l.configClaim.release()
	l.switchConfigLocked(&sandboxConfig{
		sandboxID: config.sandboxID,
		limits:    config.limits,
		blocked:   "its rules and secrets have no room: " + reason.Error(),
		isDropped: true,
	})
}

func (l *virtualLink) switchConfigLocked(next *sandboxConfig) {
	for _, peer := range l.gateway.networks.switchConfig(l, next) {
		peer.recheckFlows()
	}
	l.recheckFlows()
}

// droppedConfigs returns some of the machines whose configs the server should send again. The map's order gives each its turn.
func (g *gateway) droppedConfigs() []string {
	var machineIDs []string
	for id, link := range g.virtualLinks {
		if link.config.Load().isDropped {
			machineIDs = append(machineIDs, id)
		}
		if len(machineIDs) == maxResends {
			break
		}
	}
	return machineIDs
}
