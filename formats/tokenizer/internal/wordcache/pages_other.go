//go:build !linux

package wordcache

func preferHugePages([]bucket) {}
