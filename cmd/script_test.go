package cmd

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/flow/flow/internal/fixture"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"flow": func() { Main() }})
}

// TestScripts runs each file of testdata. Besides testscript's commands they have:
//
//	status N COMMAND...   run a command that must exit with N
//	model DIR NAME        write a tiny model with a tokenizer: gpt2, llama or bert
//	corpus FILE N SEED    write N documents as JSON Lines
//
// $CHECKOUT is the repository's root, and $TOKENIZERS the folder of the small tokenizers.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata", RequireExplicitExec: true, Setup: setUpScript,
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"status": func(ts *testscript.TestScript, _ bool, args []string) {
				got := 0
				if exit, ok := errors.AsType[*exec.ExitError](ts.Exec(args[1], args[2:]...)); ok {
					got = exit.ExitCode()
				}
				if strconv.Itoa(got) != args[0] {
					ts.Fatalf("exit status %d, want %s", got, args[0])
				}
			},
			"model": func(ts *testscript.TestScript, _ bool, args []string) {
				ts.Check(fixture.Model(ts.MkAbs(args[0]), args[1]))
			},
			"corpus": func(ts *testscript.TestScript, _ bool, args []string) {
				n, errN := strconv.Atoi(args[1])
				seed, errSeed := strconv.ParseUint(args[2], 10, 64)
				path := ts.MkAbs(args[0])
				ts.Check(errors.Join(errN, errSeed, os.MkdirAll(filepath.Dir(path), 0o777)))
				ts.Check(os.WriteFile(path, []byte(fixture.JSONL(fixture.Texts(n, seed)...)), 0o666))
			},
		},
	})
}

func setUpScript(env *testscript.Env) error {
	// What finds or installs libtorch needs the user's own settings.
	work := env.Vars
	env.Vars = append(os.Environ(), work...)
	cache := filepath.Join(env.WorkDir, ".flow")
	env.Setenv("HOME", os.Getenv("HOME"))
	env.Setenv("FLOW_CACHE", cache)
	env.Setenv("HF_HUB_OFFLINE", "1")
	env.Setenv("CHECKOUT", fixture.Checkout)
	env.Setenv("TOKENIZERS", fixture.Tokenizer(""))
	return fixture.Cache(cache)
}
