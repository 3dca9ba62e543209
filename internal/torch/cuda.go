package torch

import "context"

func (d *Device) startCUDA(context.Context, *Scope, int) error { return nil }
