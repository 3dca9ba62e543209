//go:build !amd64

package jsonscan

func copyEasy(_, _ []byte) (written, read int, high bool) { return 0, 0, false }
