package cli

import "os"

// notifyResizes does nothing, since Windows has no signal for that. A terminal keeps its first size.
func notifyResizes(chan<- os.Signal) {}
