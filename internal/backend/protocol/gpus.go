package protocol

// GPUArgument follows the number of CPUs of a sentry whose jail has GPUs. It takes only a Boot, and a Save of it has only its disk.
const GPUArgument = "gpus"

// DriverDir is where a guest finds the driver's libraries and programs, in lib64 and bin. CUDA's own images look there.
const DriverDir = "/usr/local/nvidia"

// BadDriver is in the error of a Boot whose driver gVisor does not know.
const BadDriver = "bad driver: "

// GPUs are those of a Boot, which then brings the driver's image last of all.
type GPUs struct {
	Minors []int `json:"minors"`
	// DriverParameters is the host's /proc/driver/nvidia/params.
	DriverVersion    string `json:"driver_version"`
	DriverParameters string `json:"driver_parameters"`
}
