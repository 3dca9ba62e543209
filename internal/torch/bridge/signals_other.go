//go:build !linux

package bridge

func saveSignals() {}

// RestoreSignals does nothing here: only CUDA's libraries are known to replace Go's handlers.
func RestoreSignals() {}
