package train

// These are the defaults of PyTorch's GradScaler.
const (
	firstLossScale = 65536
	stepsToGrow    = 2000
)

// lossScaler keeps fp16 gradients in range: as large as they can be without overflowing. Its zero
// value, for the other precisions, does nothing.
type lossScaler struct {
	Scale float64 `json:"scale"`
	// Good counts the steps since Scale last changed.
	Good int `json:"good_steps"`
}

func (l *lossScaler) factor() float64 { return max(l.Scale, 1) }

func (l *lossScaler) succeeded() {
	if l.Scale == 0 {
		return
	}
	if l.Good++; l.Good >= stepsToGrow {
		*l = lossScaler{Scale: 2 * l.Scale}
	}
}

// backOff halves the scale, and reports false if scaling cannot be what overflowed.
func (l *lossScaler) backOff() bool {
	if l.Scale <= 1 {
		return false
	}
	*l = lossScaler{Scale: l.Scale / 2}
	return true
}
