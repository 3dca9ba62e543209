// Package arrowmeta checks the flatbuffer that describes an Arrow IPC message before the Arrow
// library sees it. That library allocates whatever length a vector claims and follows a schema's
// children without end, and Go cannot recover from either. The package knows nothing of the data.
package arrowmeta

import (
	"encoding/binary"
	"errors"
	"io"
)

// The positions of fields in their tables, from Message.fbs, File.fbs and Schema.fbs.
const (
	messageHeaderType, messageHeader, messageBodyLength, messageMetadata = 1, 2, 3, 4
	footerSchema, footerDictionaries, footerBatches                      = 1, 2, 3
	schemaFields, schemaMetadata                                         = 1, 2
	fieldTypeType, fieldType, fieldChildren, fieldMetadata               = 2, 3, 5, 6
	unionTypeIDs                                                         = 1
	dictionaryData                                                       = 1
	batchVariadicCounts                                                  = 4

	headerSchema, headerDictionary, headerBatch = 1, 2, 3
	typeUnion                                   = 14
)

// MaxBytes bounds the description of a schema, a batch or a file.
const MaxBytes = 64 << 20

const maxDepth = 64

var errInvalid = errors.New("its metadata is not valid")

// CheckFile checks the footer of an IPC file, and each message that the footer lists.
func CheckFile(r io.ReaderAt, size int64) error {
	c := &checker{}
	section := func(at, n int) []byte {
		if c.bad = c.bad || at < 0 || n < 0 || n > MaxBytes || int64(at) > size-int64(n); c.bad {
			return nil
		}
		data := make([]byte, n)
		_, err := r.ReadAt(data, int64(at))
		c.bad = err != nil
		return data
	}
	const tailBytes = 10 // the footer's length and the magic
	tail := section(int(size)-tailBytes, tailBytes)
	if c.bad || string(tail[4:]) != "ARROW1" {
		return errors.New("it has no footer")
	}
	n := int(binary.LittleEndian.Uint32(tail))
	c.data, c.budget = section(int(size)-tailBytes-n, n), n
	root := c.number(0, 4)
	c.schema(c.child(root, footerSchema))
	for _, list := range []int{footerDictionaries, footerBatches} {
		const blockBytes = 24 // the offset, the metadata's length and the body's
		start, blocks := c.vector(root, list)
		for at := start; at < start+blockBytes*blocks; at += blockBytes {
			message := section(c.number(at, 8), c.number(at+8, 4))
			if c.bad || len(message) < 8 || int64(c.number(at+16, 8)) > size {
				return errInvalid
			}
			if string(message[:4]) == "\xff\xff\xff\xff" {
				message = message[4:]
			}
			if _, err := Check(message[4:]); err != nil {
				return err
			}
		}
	}
	if c.bad {
		return errInvalid
	}
	return nil
}

// Check returns the length of the body that follows the message.
func Check(message []byte) (body int64, err error) {
	c := &checker{data: message, budget: len(message)}
	root := c.number(0, 4)
	c.vector(root, messageMetadata)
	header := c.child(root, messageHeader)
	switch c.scalar(root, messageHeaderType, 1) {
	case headerSchema:
		c.schema(header)
	case headerDictionary:
		c.batch(c.child(header, dictionaryData))
	case headerBatch:
		c.batch(header)
	}
	if n := c.scalar(root, messageBodyLength, 8); n >= 0 && !c.bad {
		return int64(n), nil
	}
	return 0, errInvalid
}

// checker reads a flatbuffer. Offset 0 stands for what is absent, and reads out of range give 0.
type checker struct {
	data []byte
	// budget bounds the elements of all vectors together, since tables can be shared.
	budget int
	bad    bool
}

func (c *checker) number(at, size int) int {
	if at < 0 || at > len(c.data)-size {
		c.bad = true
		return 0
	}
	var word [8]byte
	copy(word[:], c.data[at:at+size])
	return int(binary.LittleEndian.Uint64(word[:]))
}

// field returns where a table keeps a field.
func (c *checker) field(table, index int) int {
	if table == 0 {
		return 0
	}
	vtable, entry := table-int(int32(c.number(table, 4))), 4+2*index
	if entry >= c.number(vtable, 2) || c.number(vtable+entry, 2) == 0 {
		return 0
	}
	return table + c.number(vtable+entry, 2)
}

func (c *checker) scalar(table, index, size int) int {
	if at := c.field(table, index); at != 0 {
		return c.number(at, size)
	}
	return 0
}

func (c *checker) child(table, index int) int {
	return c.field(table, index) + c.scalar(table, index, 4)
}

// vector returns where the elements of a table's vector start, and their number.
func (c *checker) vector(table, index int) (start, n int) {
	at := c.child(table, index)
	if at == 0 {
		return 0, 0
	}
	n = c.number(at, 4)
	if c.budget -= n; c.budget < 0 || c.bad {
		c.bad = true
		return 0, 0
	}
	return at + 4, n
}

func (c *checker) schema(table int) {
	c.vector(table, schemaMetadata)
	c.fields(table, schemaFields, 0)
}

func (c *checker) fields(table, index, depth int) {
	c.bad = c.bad || depth > maxDepth
	start, n := c.vector(table, index)
	for at := start; at < start+4*n; at += 4 {
		field := at + c.number(at, 4)
		c.vector(field, fieldMetadata)
		if c.scalar(field, fieldTypeType, 1) == typeUnion {
			c.vector(c.child(field, fieldType), unionTypeIDs)
		}
		c.fields(field, fieldChildren, depth+1)
	}
}

// batch bounds how many buffers each column of string views claims.
func (c *checker) batch(table int) {
	start, n := c.vector(table, batchVariadicCounts)
	for i := range n {
		if count := c.number(start+8*i, 8); count < 0 || count > len(c.data) {
			c.bad = true
		}
	}
}
