module ramet/gvisor

go 1.27.3

require (
	golang.org/x/sys v0.51.0
	gvisor.dev/gvisor v0.0.0-20261203234649-79e94b173005
	ramet v0.0.0
)

require (
	github.com/google/btree v1.1.2 // indirect
	golang.org/x/exp v0.0.0-20261109185158-a52e3aef5920 // indirect
	golang.org/x/mod v0.42.0 // indirect
	golang.org/x/sync v0.25.0 // indirect
	golang.org/x/time v0.16.0 // indirect
	google.golang.org/protobuf v1.36.12 // indirect
)

// make copies the pinned module there and applies patches/.
replace gvisor.dev/gvisor => ../.build/gvisor

replace ramet => ../

replace ramet/sdk/go => ../sdk/go
