// Package pages makes the tables that are read at random.
package pages

import "unsafe"

// Make is make, on huge pages if the table is large and the system agrees. That spares most lookups a
// walk of the page tables.
func Make[T any](n int) []T {
	table := make([]T, n)
	if size := n * int(unsafe.Sizeof(table[0])); size >= 2<<20 {
		preferHuge(unsafe.Slice((*byte)(unsafe.Pointer(&table[0])), size))
	}
	return table
}
