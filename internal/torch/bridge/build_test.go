package bridge

import (
	"os"
	"strings"
	"testing"
	"testing/fstest"
)

func TestABuildThatCannotWorkSaysWhy(t *testing.T) {
	b := Build{Sources: fstest.MapFS{"a.cpp": {Data: []byte("#error on purpose\n")}}, Cache: t.TempDir()}
	for _, c := range []struct{ variable, value, want string }{
		{"LC_ALL", "C", "on purpose"},
		{"CXX", "no-such-compiler", "correct it or unset it"},
		{"PATH", "", "training needs a C++ compiler"},
	} {
		t.Run(c.variable, func(t *testing.T) {
			if c.variable == "PATH" {
				t.Setenv("CXX", "")
			}
			t.Setenv(c.variable, c.value)
			if _, err := b.Library(t.Context()); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}

func TestALinkToTheSameLibtorchNeedsNoNewBuild(t *testing.T) {
	dir := t.TempDir()
	if err := os.Symlink(dir, dir+"/link"); err != nil {
		t.Fatal(err)
	}
	// A compiler that only makes its output, which is its last argument.
	if err := os.WriteFile(dir+"/cxx", []byte("#!/bin/sh\nfor last; do :; done; : >\"$last\"\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("CXX", dir+"/cxx")
	builds := 0
	for _, lib := range []string{dir, dir + "/link"} {
		b := Build{Sources: fstest.MapFS{"a.cpp": {}}, Lib: lib, Include: []string{lib}, Cache: dir, Notice: func(string) { builds++ }}
		if _, err := b.Library(t.Context()); err != nil || builds != 1 {
			t.Fatalf("%d builds, %v", builds, err)
		}
	}
}

func TestACutFileIsNotTakenForWhole(t *testing.T) {
	path := t.TempDir() + "/a.so"
	if err := Store(path, []byte("content")); err != nil || !intact(path) {
		t.Fatal(err)
	}
	if err := os.Truncate(path, 25); err != nil || intact(path) {
		t.Fatal(err)
	}
}
