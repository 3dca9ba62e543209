package jsonscan

import "golang.org/x/sys/cpu"

//go:noescape
func copyAVX2(out, in []byte) (written, read int, high bool)

// copyEasy decodes a string up to its end, a \u or a fault, or stops earlier. out must be as long as in.
// high may be true without cause, but is never false after a byte beyond ASCII.
func copyEasy(out, in []byte) (written, read int, high bool) {
	if len(in) < 64 || !cpu.X86.HasAVX2 {
		return 0, 0, false
	}
	return copyAVX2(out[:len(in)], in)
}
