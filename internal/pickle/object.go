package pickle

import "slices"

// object handles an opcode with which Python would look up or call code.
func (m *machine) object(op byte) bool {
	switch op {
	case 'c', 'i': // GLOBAL, INST
		name := m.global(m.line(), m.line())
		if op == 'i' {
			m.push(m.call(name, Tuple(slices.Clone(m.takeMarked()))))
		} else {
			m.push(name)
		}
	case 0x93: // STACK_GLOBAL
		parts := m.take(2)
		module, _ := parts[0].(string)
		name, _ := parts[1].(string)
		m.push(m.global(module, name))
	case 'R', 0x81: // REDUCE, NEWOBJ
		parts := m.take(2)
		m.push(m.call(parts[0], parts[1]))
	case 'b': // BUILD sets attributes, such as a state dict's _metadata, that no caller wants.
		m.pop()
		m.top()
	case 'P': // PERSID
		m.push(Persistent{m.line()})
	case 'Q': // BINPERSID
		m.push(Persistent{m.pop()})
	default:
		return false
	}
	return true
}

// plain lists the names through which some protocols spell ordinary containers and bytes.
var plain = []Global{
	{"collections", "OrderedDict"}, {"collections", "defaultdict"}, {"_codecs", "encode"},
	{"builtins", "set"}, {"builtins", "frozenset"}, {"builtins", "bytes"}, {"builtins", "bytearray"},
	// A defaultdict names one of these as its factory.
	{"builtins", "list"}, {"builtins", "dict"}, {"builtins", "int"}, {"builtins", "long"},
	{"builtins", "float"}, {"builtins", "str"}, {"builtins", "unicode"},
}

func (m *machine) global(module, name string) Global {
	if module == "__builtin__" {
		module = "builtins"
	}
	g := Global{module, name}
	if !slices.Contains(plain, g) && (m.allow == nil || !m.allow(g)) {
		m.fail(&CodeError{g})
	}
	return g
}

func (m *machine) call(callee, arguments Value) Value {
	name, isName := callee.(Global)
	args, isTuple := arguments.(Tuple)
	if !isName || !isTuple {
		m.failf("a call of something that is not a name")
		return nil
	}
	if !slices.Contains(plain, name) {
		return &Call{name, args}
	}
	var first Value
	if len(args) > 0 {
		first = args[0]
	}
	items, _ := Items(first)
	text, _ := Text(first)
	// The argument may come from the memo, so the copy is not paid for by bytes read.
	if !m.spend(uint64(len(items))*valueCost + uint64(len(text))) {
		return nil
	}
	switch name.Name {
	case "OrderedDict", "defaultdict":
		dict := &Dict{}
		for _, item := range items { // Python 2 passes the pairs here.
			pair, _ := Items(item)
			if len(pair) != 2 {
				m.failf("bad items for a dict")
				return nil
			}
			dict.Keys, dict.Values = append(dict.Keys, pair[0]), append(dict.Values, pair[1])
		}
		return dict
	case "set", "frozenset":
		return &List{Items: slices.Clone(items)}
	case "encode", "bytes", "bytearray":
		if b, ok := first.(Bytes); ok {
			return b
		}
		latin1 := make([]byte, 0, len(text))
		for _, r := range text {
			latin1 = append(latin1, byte(r))
		}
		return Bytes(latin1)
	}
	m.fail(&CodeError{name})
	return nil
}
