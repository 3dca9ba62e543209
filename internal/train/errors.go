package train

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
)

// NonFiniteError is a step whose loss or gradients are infinite or not a number. The weights and the
// optimizer are as they were before the step.
type NonFiniteError struct {
	Step           int
	Loss, GradNorm float64
}

func (e *NonFiniteError) Error() string {
	return fmt.Sprintf("step %d: the loss (%v) or its gradient (norm %v) is not finite; lower step.optimizer.lr, or raise step.schedule.warmup or step.precision",
		e.Step, e.Loss, e.GradNorm)
}

// OutOfMemoryError is work that does not fit its device.
type OutOfMemoryError struct {
	Device string
	// Need and Have are in bytes, and set when the estimate refused the work before it began.
	Need, Have int64
	// Remedies are the settings not yet in use that would save memory.
	Remedies []string
}

func (e *OutOfMemoryError) Error() string {
	text := "out of memory on " + e.Device
	if e.Need > 0 {
		text += fmt.Sprintf(": this needs about %s and there is %s", humanize.Bytes(uint64(e.Need)), humanize.Bytes(uint64(e.Have)))
	}
	return text + "; these would help: " + strings.Join(e.Remedies, ", ")
}

// DamagedError is a checkpoint with a missing, cut or altered file. Nothing was read from it.
type DamagedError struct {
	Path   string
	Reason string
}

func (e *DamagedError) Error() string { return fmt.Sprintf("%s is damaged: %s", e.Path, e.Reason) }
