package pickle

import (
	"bufio"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func load(data string) (Value, int64, error) {
	return Load(bufio.NewReader(strings.NewReader(data)), Options{MaxMemory: 1 << 20})
}

// Files from Python 3's own pickler are tested in formats/records and formats/torchpickle. These
// are the opcodes that those files lack.
var rare = map[string]Value{
	"S'a\\n\\xe9\\''\n.":                              Bytes("a\n\xe9'"),
	"U\x02ab.":                                        Bytes("ab"),
	"V\xe9\\u732b\\U0001f600\\ud83d\n.":               "é猫😀\xed\xa0\xbd",
	"(I01\nL-12L\nF1.5\nt.":                           Tuple{true, int64(-12), 1.5},
	"\x8a\x02\x00\xff.":                               int64(-256),
	"\x8a\x09\x00\x00\x00\x00\x00\x00\x00\x00\x01.":   BigInt("18446744073709551616"),
	"(K\x01\x91.":                                     &List{Items: []Value{int64(1)}},
	"K\x01(K\x021N0(02\x86.":                          Tuple{int64(1), int64(1)},
	"ccollections\nOrderedDict\n((K\x01K\x02l\x85tR.": &Dict{Keys: []Value{int64(1)}, Values: []Value{int64(2)}},
}

func TestRareOpcodes(t *testing.T) {
	for data, want := range rare {
		got, n, err := load(data + "more")
		if diff := cmp.Diff(want, got); err != nil || diff != "" || n != int64(len(data)) {
			t.Errorf("%q: %d bytes, %v\n%s", data, n, err, diff)
		}
	}
}

func TestRefusals(t *testing.T) {
	for data, want := range map[string]string{
		"cos\ngetcwd\n)R.":                     `"os.getcwd"`,
		"\x8c\x08builtins\x8c\x04eval\x93.":    `"builtins.eval"`,
		"(ios\ngetcwd\n.":                      `"os.getcwd"`,
		"c__builtin__\nint\n)R.":               `"builtins.int"`,
		"\x8d\xff\xff\xff\xff\xff\xff\xff\xff": "limit",
		strings.Repeat("]", 1e5):               "limit",
		"X\x05\x00\x00\x00ab":                  "cut short",
		"h\x00.":                               "a reference to nothing",
		"]K\x01(a.":                            "the stack is empty",
		"\x80\x06.":                            "protocol 6",
	} {
		if _, _, err := load(data); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %s", data, err, want)
		}
	}
}

func FuzzLoad(f *testing.F) {
	for data := range rare {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data string) {
		if _, n, err := load(data); err == nil && data[n-1] != '.' {
			t.Errorf("a pickle of %d bytes does not end with STOP", n)
		}
	})
}
