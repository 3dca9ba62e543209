package cmd

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/flow/flow/internal/fixture"
	"github.com/flow/flow/internal/repro"
)

// project is a working folder with a tiny model "m", a corpus and the graph g.yaml, in which the
// real binary runs.
type project struct {
	*testing.T
	dir string
}

func newProject(t *testing.T, model string) *project {
	p := &project{t, t.TempDir()}
	p.check(fixture.Cache(p.path(".flow")))
	p.check(fixture.Model(p.path("m"), model))
	p.write("g.yaml", string(p.read(filepath.Join(fixture.Checkout, "cmd/testdata/train.yaml"))))
	p.write("data/a.jsonl", fixture.JSONL(fixture.Texts(30, 1)...))
	p.write("data/b.jsonl", fixture.JSONL(fixture.Texts(30, 2)...))
	return p
}

func (p *project) check(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

func (p *project) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(p.dir, name)
}

func (p *project) read(name string) []byte {
	p.Helper()
	data, err := os.ReadFile(p.path(name))
	p.check(err)
	return data
}

func (p *project) write(name, content string) {
	p.Helper()
	p.check(os.MkdirAll(filepath.Dir(p.path(name)), 0o777))
	p.check(os.WriteFile(p.path(name), []byte(content), 0o666))
}

// command is `flow run g.yaml` in a run folder, with overrides.
func (p *project) command(dir string, sets ...string) *exec.Cmd {
	args := []string{"run", "g.yaml", "--dir", dir}
	for _, set := range sets {
		args = append(args, "--set", set)
	}
	return p.program("flow", args...)
}

func (p *project) program(name string, args ...string) *exec.Cmd {
	c := exec.CommandContext(p.Context(), name, args...)
	c.Dir, c.Env = p.dir, append(os.Environ(), "FLOW_CACHE="+p.path(".flow"))
	return c
}

func (p *project) output(c *exec.Cmd) string {
	p.Helper()
	out, err := c.CombinedOutput()
	if err != nil {
		p.Fatalf("%s: %v\n%s", c, err, out)
	}
	return string(out)
}

func (p *project) run(dir string, sets ...string) string {
	p.Helper()
	return p.output(p.command(dir, sets...))
}

// running is a run in the background. Its output may be read once done is closed.
type running struct {
	*exec.Cmd
	out  bytes.Buffer
	done chan struct{}
}

// startUntil starts a run and returns when it has logged the given step.
func (p *project) startUntil(step int, dir string, sets ...string) *running {
	p.Helper()
	r := &running{Cmd: p.command(dir, sets...), done: make(chan struct{})}
	r.Stdout, r.Stderr = &r.out, &r.out
	p.check(r.Start())
	go func() {
		_ = r.Wait()
		close(r.done)
	}()
	for {
		log, _ := os.ReadFile(p.path(dir + "/metrics.jsonl"))
		if bytes.Count(log, []byte(`"grad_norm"`)) >= step {
			return r
		}
		select {
		case <-r.done:
			p.Fatalf("the run ended before step %d:\n%s", step, &r.out)
		case <-time.After(time.Millisecond):
		}
	}
}

// stop sends a signal, and returns the exit status.
func (r *running) stop(signal os.Signal) int {
	_ = r.Process.Signal(signal)
	<-r.done
	return r.ProcessState.ExitCode()
}

// logged returns the steps at which a figure was logged, and its values.
func logged[T any](p *project, dir, name string) (steps []int, values []T) {
	p.Helper()
	for line := range strings.Lines(string(p.read(dir + "/metrics.jsonl"))) {
		var fields map[string]json.RawMessage
		p.check(json.Unmarshal([]byte(line), &fields))
		if raw, ok := fields[name]; ok {
			var step int
			var value T
			p.check(json.Unmarshal(fields["step"], &step))
			p.check(json.Unmarshal(raw, &value))
			steps, values = append(steps, step), append(values, value)
		}
	}
	return steps, values
}

// same checks that two runs ended with the same metrics, state and result, bit for bit.
func (p *project) same(a, b string) {
	p.Helper()
	result, err := repro.Compare(p.path(a), p.path(b))
	p.check(err)
	if !result.Identical || result.Tensors == 0 {
		p.Errorf("%s and %s: %+v", a, b, result)
	}
	files, _ := filepath.Glob(p.path(a + "/model/*.safetensors"))
	if len(files) != 1 || !bytes.Equal(p.read(files[0]), p.read(b+"/model/"+filepath.Base(files[0]))) {
		p.Errorf("the weights in %s/model and %s/model differ", a, b)
	}
}

func (p *project) has(text string, pieces ...string) {
	p.Helper()
	for _, piece := range pieces {
		if !strings.Contains(text, piece) {
			p.Errorf("no %q in:\n%s", piece, text)
		}
	}
}
