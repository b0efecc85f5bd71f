package state

// AssumeSameBuild skips hashing the schema of every registered type, which is a
// sixth of the time that a restore takes. The caller must check by other means
// that a state was saved by this very build.
func AssumeSameBuild() {
	fingerprint.Store(1)
}
