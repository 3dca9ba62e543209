package split

import "golang.org/x/sys/cpu"

//go:noescape
func classifyAVX2(m *masks, w *[Window]byte, tables *[high][16]byte)

func (s *Scanner) classify(m *masks, w *[Window]byte) {
	if !cpu.X86.HasAVX2 {
		s.classifyByLanes(m, w)
		return
	}
	if classifyAVX2(m, w, &s.tables); s.letters == 0 {
		m.letter, m.high = m.letter|m.high, 0
	}
}
