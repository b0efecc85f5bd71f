package executor

import (
	"errors"
	"net"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"ramet/internal/guest/executor/plan"
)

// serveAgent signs with some keys at a new socket, until this process ends.
func serveAgent(socket string, planned *plan.SSH) error {
	keys := agent.NewKeyring().(agent.ExtendedAgent)
	for _, encoded := range planned.Keys {
		key, err := ssh.ParseRawPrivateKey([]byte(encoded))
		if err != nil {
			return err
		}
		if err := keys.Add(agent.AddedKey{PrivateKey: key}); err != nil {
			return err
		}
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	go acceptClients(listener, readOnlyAgent{keys})
	return setAccess(socket, planned.Access)
}

func acceptClients(listener net.Listener, keys agent.Agent) {
	defer listener.Close()
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer client.Close()
			_ = agent.ServeAgent(keys, client) // It ends with an error when the client leaves.
		}()
	}
}

// readOnlyAgent refuses what BuildKit's agent refuses.
type readOnlyAgent struct{ agent.ExtendedAgent }

var errReadOnlyAgent = errors.New("a build cannot change its SSH agent")

func (readOnlyAgent) Add(agent.AddedKey) error   { return errReadOnlyAgent }
func (readOnlyAgent) Remove(ssh.PublicKey) error { return errReadOnlyAgent }
func (readOnlyAgent) RemoveAll() error           { return errReadOnlyAgent }
func (readOnlyAgent) Lock([]byte) error          { return errReadOnlyAgent }
