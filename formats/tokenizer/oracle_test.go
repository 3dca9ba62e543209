//go:build reference

package tokenizer

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/flow/flow/internal/atomicfile"
	"github.com/flow/flow/internal/chat/published"
)

// oracle asks transformers, and keeps its answers on disk by the content of the question.
type oracle struct {
	in      *json.Encoder
	out     *json.Decoder
	version []string
}

type question struct {
	Want, Folder string
	Add, Texts   []string
	Length       int  // of a pair
	NoOffsets    bool // saves a quarter of the reference's time on the corpus
}

func startOracle(t *testing.T) *oracle {
	cmd := published.Python(t, "testdata/reference.py")
	in, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	o := &oracle{in: json.NewEncoder(in), out: json.NewDecoder(out)}
	o.version = o.askAfresh(t, question{Want: "version"})
	return o
}

func (o *oracle) askAfresh(t *testing.T, q question) (answer []string) {
	t.Helper()
	must(t, o.in.Encode(q))
	if err := o.out.Decode(&answer); err != nil {
		t.Fatalf("the reference gave no answer (%v); FLOW_TEST_PYTHON must have transformers", err)
	}
	return answer
}

func (o *oracle) ask(t *testing.T, q question) (answer []string) {
	t.Helper()
	hash := sha256.New()
	must(t, json.NewEncoder(hash).Encode([]any{o.version, q.Want, q.Add, q.Texts}))
	for _, name := range Files {
		data, _ := os.ReadFile(filepath.Join(q.Folder, name)) // most are absent
		_, _ = fmt.Fprintln(hash, name, len(data))
		hash.Write(data)
	}
	path := filepath.Join(published.Cache(t), fmt.Sprintf("answer-%.16x.json", hash.Sum(nil)))
	if data, err := os.ReadFile(path); err == nil && json.Unmarshal(data, &answer) == nil {
		return answer
	}
	answer = o.askAfresh(t, q)
	must(t, atomicfile.WriteJSON(path, answer))
	return answer
}

// compare checks the ids of every text, and shows where the shortest wrong one goes wrong.
func (o *oracle) compare(t *testing.T, tok *Tokenizer, enc *Encoder, q question) {
	t.Helper()
	q.Want = "digests"
	var wrong []string
	var ids []int32
	answers := o.ask(t, q)
	for i, text := range q.Texts {
		if ids = enc.Append(ids[:0], text); digestIDs(ids) != answers[i] {
			wrong = append(wrong, text)
		}
	}
	if wrong == nil {
		return
	}
	text := slices.MinFunc(wrong, func(a, b string) int { return len(a) - len(b) })
	ids = enc.Append(ids[:0], text)
	got, want := strings.Fields(spell(ids)), strings.Fields(o.askAfresh(t, question{Want: "ids", Folder: q.Folder, Add: q.Add, Texts: []string{text}})[0])
	same := 0
	for same < min(len(got), len(want)) && got[same] == want[same] {
		same++
	}
	from := max(0, same-3)
	t.Errorf("%s: %d of %d texts differ; in %+.200q near %+q\n got %v\nwant %v", q.Folder, len(wrong), len(q.Texts), text,
		tok.Decode(ids[from:min(len(ids), from+12)], false), got[from:min(len(got), from+12)], want[from:min(len(want), from+12)])
}

func (o *oracle) compareDecoding(t *testing.T, tok *Tokenizer, q question) {
	t.Helper()
	q.Want = "decoded"
	enc, answers := tok.NewEncoder(), o.ask(t, q)
	for i, text := range q.Texts {
		if got := decoded(tok, enc.Append(nil, text)); got != answers[i] {
			t.Fatalf("%s: decoding\n got %+q\nwant %+q", q.Folder, got, answers[i])
		}
	}
}
