package split

import "testing"

func TestEveryByteIsClassifiedAlikeOnAnyProcessor(t *testing.T) {
	for _, s := range []*Scanner{Known(GPT2Pattern), Known(QwenMarksPattern), Coarse(true), Coarse(false)} {
		for first := range 256 {
			var w [Window]byte
			for i := range w {
				w[i] = byte(first + 7*i)
			}
			var got, want masks
			s.classify(&got, &w)
			if s.classifyByLanes(&want, &w); got != want {
				t.Fatalf("%q: got %x, want %x", w, got, want)
			}
		}
	}
}
