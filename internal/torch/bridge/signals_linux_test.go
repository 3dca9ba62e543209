package bridge

import (
	"os"
	"os/signal"
	"testing"

	"golang.org/x/sys/unix"
)

// Without the restoring, the signal ends this process.
func TestRestoreSignals(t *testing.T) {
	received := make(chan os.Signal, 1)
	signal.Notify(received, unix.SIGTERM)
	defer signal.Stop(received)
	saveSignals()
	sigaction(unix.SIGTERM, &action{}, nil)
	RestoreSignals()
	if err := unix.Kill(os.Getpid(), unix.SIGTERM); err != nil || <-received != unix.SIGTERM {
		t.Error(err)
	}
}
