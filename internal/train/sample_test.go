package train

import (
	"math"
	"math/rand/v2"
	"testing"
)

func TestSamplingFrequencies(t *testing.T) {
	var logits []float32
	for _, p := range []float64{0.1, 0.4, 0.2, 0.3} {
		logits = append(logits, float32(math.Log(p)))
	}
	for _, c := range []struct {
		opts GenerateOptions
		want [4]float64
	}{
		{GenerateOptions{}, [4]float64{0, 1, 0, 0}},
		{GenerateOptions{Temperature: 1}, [4]float64{0.1, 0.4, 0.2, 0.3}},
		{GenerateOptions{Temperature: 0.5}, [4]float64{1. / 30, 16. / 30, 4. / 30, 9. / 30}},
		{GenerateOptions{Temperature: 1, TopK: 2}, [4]float64{0, 4. / 7, 0, 3. / 7}},
		{GenerateOptions{Temperature: 1, TopP: 0.75}, [4]float64{0, 4. / 9, 2. / 9, 3. / 9}},
		{GenerateOptions{Temperature: 1, TopK: 3, TopP: 0.75}, [4]float64{0, 4. / 7, 0, 3. / 7}},
		{GenerateOptions{Temperature: 1, MinTokens: 1, Stop: []int32{1}}, [4]float64{1. / 6, 0, 2. / 6, 3. / 6}},
		{GenerateOptions{Temperature: 1, Vocab: 2}, [4]float64{0.2, 0.8, 0, 0}},
	} {
		from, err := c.opts.candidates(logits, 0)
		if err != nil {
			t.Fatal(err)
		}
		const draws = 40000
		var got [4]float64
		random := rand.New(rand.NewPCG(1, 2))
		for range draws {
			got[draw(from, random)] += 1.0 / draws
		}
		for id, want := range c.want {
			if math.Abs(got[id]-want) > 0.01 || want == 0 && got[id] != 0 {
				t.Errorf("%+v: frequencies %.3f, want %.3f", c.opts, got, c.want)
				break
			}
		}
	}
}
