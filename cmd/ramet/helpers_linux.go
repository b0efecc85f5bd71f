package main

import (
	"ramet/internal/fence"
	"ramet/internal/gateway"
	"ramet/internal/layer"
)

// runHelperIfAsked does not return in a process that the server has started.
func runHelperIfAsked() {
	gateway.RunIfAsked()
	layer.RunIfAsked()
	fence.RunIfAsked()
}
