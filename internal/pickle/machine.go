package pickle

import (
	"bufio"
	"math"
	"math/bits"
	"slices"
	"strconv"
)

// valueCost is what one opcode is charged: about a slot on the stack, one in a container, and a
// header. No opcode builds more than that without reading as much.
const valueCost = 48

// Options bound a Load.
type Options struct {
	// Allow admits names beyond Python's plain containers. Nil admits none.
	Allow func(Global) bool
	// MaxMemory is the most bytes that the decoded values may take, by estimate.
	MaxMemory int64
}

// Load reads one pickle from r and returns its value and its length in bytes. It leaves r just
// after the pickle.
func Load(r *bufio.Reader, opt Options) (Value, int64, error) {
	m := machine{input: input{r: r, limit: opt.MaxMemory}, allow: opt.Allow, memo: map[uint64]Value{}}
	for {
		op := byte(m.number(1))
		if !m.spend(valueCost) {
			return nil, m.offset, m.err
		}
		if op == '.' { // STOP
			v := m.pop()
			return v, m.offset, m.err
		}
		if v, ok := m.literal(op); ok {
			m.push(v)
		} else if !m.container(op) && !m.object(op) && !m.bookkeeping(op) {
			m.failf("unknown opcode 0x%02x", op)
		}
	}
}

type machine struct {
	input
	allow func(Global) bool
	stack []Value
	marks []int
	memo  map[uint64]Value
}

func (m *machine) push(v Value) { m.stack = append(m.stack, v) }

// floor is the height of the stack at the last MARK; ordinary opcodes cannot reach below it.
func (m *machine) floor() int {
	if len(m.marks) == 0 {
		return 0
	}
	return m.marks[len(m.marks)-1]
}

// take removes the top n values. The result is valid until the next push.
func (m *machine) take(n int) []Value {
	at := len(m.stack) - n
	if at < m.floor() {
		m.failf("the stack is empty")
		return make([]Value, n)
	}
	top := m.stack[at:]
	m.stack = m.stack[:at]
	return top
}

func (m *machine) pop() Value { return m.take(1)[0] }

func (m *machine) top() Value {
	v := m.pop()
	m.push(v)
	return v
}

// takeMarked removes the values above the last MARK, and the mark.
func (m *machine) takeMarked() []Value {
	if len(m.marks) == 0 {
		m.failf("no mark on the stack")
		return nil
	}
	items := m.take(len(m.stack) - m.floor())
	m.marks = m.marks[:len(m.marks)-1]
	return items
}

// literal decodes an opcode that holds a number or a string.
func (m *machine) literal(op byte) (Value, bool) {
	switch op {
	case 'N': // NONE
		return nil, true
	case 0x88, 0x89: // NEWTRUE, NEWFALSE
		return op == 0x88, true
	case 'I', 'L': // INT, LONG
		s := m.line()
		if op == 'I' && (s == "00" || s == "01") {
			return s == "01", true
		}
		return m.decimal(s), true
	case 'K': // BININT1
		return int64(m.number(1)), true
	case 'M': // BININT2
		return int64(m.number(2)), true
	case 'J': // BININT
		return int64(int32(m.number(4))), true
	case 0x8a: // LONG1
		return m.long(1), true
	case 0x8b: // LONG4
		return m.long(4), true
	case 'F': // FLOAT
		f, err := strconv.ParseFloat(m.line(), 64)
		if err != nil {
			m.failf("a bad float")
		}
		return f, true
	case 'G': // BINFLOAT
		return math.Float64frombits(bits.ReverseBytes64(m.number(8))), true
	case 'S': // STRING
		return m.quoted(), true
	case 'U', 'C': // SHORT_BINSTRING, SHORT_BINBYTES
		return Bytes(m.counted(1)), true
	case 'T', 'B': // BINSTRING, BINBYTES
		return Bytes(m.counted(4)), true
	case 0x8e, 0x96: // BINBYTES8, BYTEARRAY8
		return Bytes(m.counted(8)), true
	case 'V': // UNICODE
		return m.rawUnicode(), true
	case 0x8c: // SHORT_BINUNICODE
		return m.counted(1), true
	case 'X': // BINUNICODE
		return m.counted(4), true
	case 0x8d: // BINUNICODE8
		return m.counted(8), true
	}
	return nil, false
}

// container runs an opcode that makes or fills a tuple, list, set or dict.
func (m *machine) container(op byte) bool {
	switch op {
	case ')': // EMPTY_TUPLE
		m.push(Tuple{})
	case 0x85, 0x86, 0x87: // TUPLE1, TUPLE2, TUPLE3
		m.push(Tuple(slices.Clone(m.take(int(op - 0x84)))))
	case 't': // TUPLE
		m.push(Tuple(slices.Clone(m.takeMarked())))
	case ']', 0x8f: // EMPTY_LIST, EMPTY_SET
		m.push(&List{})
	case 'l', 0x91: // LIST, FROZENSET
		m.push(&List{Items: slices.Clone(m.takeMarked())})
	case 'a': // APPEND
		m.extend(m.take(1))
	case 'e', 0x90: // APPENDS, ADDITEMS
		m.extend(m.takeMarked())
	case '}': // EMPTY_DICT
		m.push(&Dict{})
	case 'd': // DICT
		pairs := slices.Clone(m.takeMarked())
		m.push(&Dict{})
		m.set(pairs)
	case 's': // SETITEM
		m.set(m.take(2))
	case 'u': // SETITEMS
		m.set(m.takeMarked())
	default:
		return false
	}
	return true
}

func (m *machine) extend(items []Value) {
	list, ok := m.top().(*List)
	if !ok {
		m.failf("items are added to something that is not a list")
		return
	}
	list.Items = append(list.Items, items...)
}

func (m *machine) set(pairs []Value) {
	dict, ok := m.top().(*Dict)
	if !ok || len(pairs)%2 != 0 {
		m.failf("bad items for a dict")
		return
	}
	for i := 0; i < len(pairs); i += 2 {
		dict.Keys = append(dict.Keys, pairs[i])
		dict.Values = append(dict.Values, pairs[i+1])
	}
}

// bookkeeping runs an opcode that works on the stack, the memo or the framing.
func (m *machine) bookkeeping(op byte) bool {
	switch op {
	case 0x80: // PROTO
		if version := m.number(1); version > 5 {
			m.failf("protocol %d; flow reads 0 to 5", version)
		}
	case 0x95: // FRAME only helps a reader to buffer.
		m.number(8)
	case '(': // MARK
		m.marks = append(m.marks, len(m.stack))
	case '0': // POP
		if len(m.stack) == m.floor() {
			m.takeMarked()
		} else {
			m.pop()
		}
	case '1': // POP_MARK
		m.takeMarked()
	case '2': // DUP
		m.push(m.top())
	case 0x94: // MEMOIZE
		m.memo[uint64(len(m.memo))] = m.top()
	case 'p', 'q', 'r': // PUT, BINPUT, LONG_BINPUT
		m.memo[m.memoKey(op == 'p', op == 'q')] = m.top()
	case 'g', 'h', 'j': // GET, BINGET, LONG_BINGET
		v, ok := m.memo[m.memoKey(op == 'g', op == 'h')]
		if !ok {
			m.failf("a reference to nothing")
		}
		m.push(v)
	default:
		return false
	}
	return true
}

func (m *machine) memoKey(text, short bool) uint64 {
	switch {
	case text:
		n, _ := m.decimal(m.line()).(int64)
		return uint64(n)
	case short:
		return m.number(1)
	}
	return m.number(4)
}
