package stages

import "testing"

func FuzzEvery(f *testing.F) {
	for _, seed := range []string{"500", "0.1 epoch", "30m", "file", "never", "2 steps", "-1", "NaN epochs", "0", "1e999 epoch", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var e every
		if e.UnmarshalText([]byte(text)) != nil {
			return
		}
		if forms := count(e.steps > 0) + count(e.epochs > 0) + count(e.period > 0) + count(e.file) + count(e.never()); forms != 1 {
			t.Errorf("%q was taken as %v forms: %+v", text, forms, e)
		}
		if again := mustEvery(e.text); again != e {
			t.Errorf("%q is saved as %+v, not %+v", text, again, e)
		}
	})
}
