package main

import (
	"ramet/internal/fleet/fence"
	"ramet/internal/image/build/frontend"
	"ramet/internal/image/fetcher"
	"ramet/internal/image/layer"
	"ramet/internal/network/gateway"
)

// runHelperIfAsked does not return in a process that the server has started.
func runHelperIfAsked() {
	gateway.RunIfAsked()
	layer.RunIfAsked()
	fetcher.RunIfAsked()
	frontend.RunIfAsked()
	fence.RunIfAsked()
}
