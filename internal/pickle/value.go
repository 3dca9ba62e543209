// Package pickle decodes Python pickles of protocols 0 to 5 into plain values. It never runs
// anything: a call that the caller allows is returned as a description of that call, and any
// other name is refused. It knows nothing of tensors or records.
//
// nlpodyssey/gopickle is not used because it allocates whatever length a file claims, panics on
// some malformed input, and searches a dictionary from its start at each insertion; none of that
// can be changed from outside.
package pickle

import "fmt"

// A Value is nil, bool, int64, BigInt, float64, string, Bytes, Tuple, *List, *Dict, Global,
// *Call or Persistent. Values may be shared and may contain themselves, so code that walks one
// must bound its depth and its work.
type Value = any

// BigInt is an integer outside int64, in decimal.
type BigInt string

// Bytes is a bytes object, a bytearray, or a Python 2 str.
type Bytes string

// Tuple is a tuple.
type Tuple []Value

// List is a list or a set, in the file's order.
type List struct{ Items []Value }

// Dict is a dict, OrderedDict or defaultdict, in the file's order.
type Dict struct{ Keys, Values []Value }

// Global names a class or a function.
type Global struct{ Module, Name string }

func (g Global) String() string { return g.Module + "." + g.Name }

// Call is a call that Python would have made.
type Call struct {
	Func Global
	Args Tuple
}

// Persistent refers to something stored outside the pickle.
type Persistent struct{ ID Value }

// CodeError is returned for a pickle that names a class or function that is not allowed.
type CodeError struct{ Name Global }

func (e *CodeError) Error() string {
	return fmt.Sprintf("the pickle names the Python code %.200q, and flow runs no code from a file", e.Name.String())
}

// Text returns the content of a str from Python 2 or 3, or of a bytes object.
func Text(v Value) (string, bool) {
	switch v := v.(type) {
	case string:
		return v, true
	case Bytes:
		return string(v), true
	}
	return "", false
}

// Items returns the elements of a list or tuple.
func Items(v Value) ([]Value, bool) {
	switch v := v.(type) {
	case Tuple:
		return v, true
	case *List:
		return v.Items, true
	}
	return nil, false
}
