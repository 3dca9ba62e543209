package bridge

import (
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// action is the kernel's struct sigaction.
type action struct{ handler, flags, restorer, mask uintptr }

func sigaction(signal unix.Signal, set, old *action) {
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(set)), uintptr(unsafe.Pointer(old)), 8, 0, 0)
}

// goHandlers are the handlers from before libtorch was loaded. A signal that was ignored or left
// to its default is not among them: signal.Notify may yet give it a handler, which must stay.
var goHandlers = sync.OnceValue(func() map[unix.Signal]action {
	const ignore = 1 // SIG_IGN; SIG_DFL is 0.
	saved := map[unix.Signal]action{}
	for signal := unix.Signal(1); signal < 32; signal++ {
		var now action
		if sigaction(signal, nil, &now); now.handler > ignore {
			saved[signal] = now
		}
	}
	return saved
})

func saveSignals() { goHandlers() }

// RestoreSignals puts back Go's signal handlers where a library has replaced them. NVRTC does so
// for SIGINT and SIGTERM, and the next such signal would end a run unsaved.
func RestoreSignals() {
	const ignore = 1
	for signal, was := range goHandlers() {
		var now action
		// Ignoring a signal is signal.Ignore's doing, not a library's.
		if sigaction(signal, nil, &now); now.handler != ignore && (now.handler != was.handler || now.flags != was.flags) {
			sigaction(signal, &was, nil)
		}
	}
}
