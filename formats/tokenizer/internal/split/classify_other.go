//go:build !amd64

package split

func (s *Scanner) classify(m *masks, w *[Window]byte) { s.classifyByLanes(m, w) }
