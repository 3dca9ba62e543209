package pipeline_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/flow/flow/pipeline"
)

// describe writes the keys of the stage "tune" that differ from their defaults.
func describe(g *pipeline.Graph) string {
	keys := g.Settings(true)["tune"]
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if (key != "use" || keys[key] != "tune") && (key != "in" || keys[key] != "count") {
			pairs = append(pairs, key+"="+keys[key])
		}
	}
	return strings.Join(pairs, " ")
}

func tuned(keys string) string { return "stages:\n  count:\n  tune: {in: count, " + keys + "}\n" }

func over(keys string) string { return "extends: base/b.yaml\nstages:\n  tune: {" + keys + "}\n" }

func TestSettings(t *testing.T) {
	t.Setenv("STEPS", "12")
	sgd := tuned("steps: 5, optimizer: {type: sgd, lr: 2}")
	for _, c := range []struct{ name, base, graph, sets, want string }{
		{"defaults are left out", "", tuned("shuffle: true, optimizer: {lr: 1.0}, workers: 3"), "", ""},
		{"numbers as people write them", "", tuned("steps: 1e4, optimizer: {lr: 5e-4}, lora: {rank: 1_000}"), "", "lora=on lora.rank=1000 optimizer.lr=0.0005 steps=10000"},
		{"a text that looks like a number", "", tuned("model: 007, shuffle: No"), "", `model="007" shuffle=false`},
		{"short forms", "", tuned("paths: a, columns: [x], optimizer: sgd"), "", `columns={"x":""} optimizer.type="sgd" paths=["a"]`},
		{"free values", "", tuned(`config: {a: 1, b: "1", c: null, d: [true, 0.5]}`), "", `config={"a":1,"b":"1","c":null,"d":[true,0.5]}`},
		{"a type that reads itself", "", tuned("every: 30m"), "", `every="30m"`},
		{"anchors", "", "vars: {o: &o {type: sgd, lr: 2}}\n" + tuned("optimizer: {<<: *o, lr: 3}"), "", `optimizer.lr=3 optimizer.type="sgd"`},

		{"vars", "", "vars: {a: x, b: '${a}/y', n: 3, l: [p, q]}\n" + tuned(`model: "${b}-${n}", steps: "${n}", paths: "${l}"`), "", `model="x/y-3" paths=["p","q"] steps=3`},
		{"a null var is the default", "", "vars: {n: null}\n" + tuned(`shuffle: "${n}"`), "", ""},
		{"a literal dollar", "", tuned(`model: "$${a} $b {c}"`), "", `model="${a} $b {c}"`},
		{"the environment", "", tuned(`steps: "${env:STEPS}"`), "", "steps=12"},

		{"extends merges", sgd, over("optimizer: {lr: 3}, model: m"), "", `model="m" optimizer.lr=3 optimizer.type="sgd" steps=5`},
		{"null removes a key", sgd, over("steps: null, optimizer: {lr: null}"), "", `optimizer.type="sgd"`},
		{"a changed type replaces its block", sgd, over("optimizer: {type: adamw}"), "", "steps=5"},
		{"the same type does not", sgd, over("optimizer: {type: sgd}"), "", `optimizer.lr=2 optimizer.type="sgd" steps=5`},
		{"nor does its short form", sgd, over("optimizer: sgd"), "", `optimizer.lr=2 optimizer.type="sgd" steps=5`},
		{"a short form underneath stays", tuned("optimizer: sgd"), over("optimizer: {lr: 3}"), "", `optimizer.lr=3 optimizer.type="sgd"`},
		{"so does a var's map", "vars: {l: {rank: 2, alpha: 4}}\n" + tuned(`lora: "${l}"`), over("lora: {alpha: 5}"), "", "lora=on lora.alpha=5 lora.rank=2"},
		{"a list is replaced whole", tuned("paths: [a, b]"), over("paths: [c]"), "", `paths=["c"]`},
		{"a changed kind keeps only the input", sgd, over("use: fork, names: a"), "", `names=["a"] use=fork`},
		{"vars reach the base", "vars: {m: a}\n" + tuned(`model: "${m}"`), "extends: base/b.yaml\nvars: {m: b}\nstages:\n", "", `model="b"`},
		{"null removes a stage", sgd + "  words: {in: tune}\n", "extends: base/b.yaml\nstages: {words: null}", "", `optimizer.lr=2 optimizer.type="sgd" steps=5`},

		{"set a var", "", "vars: {m: a}\n" + tuned(`model: "${m}"`), "m=b=c", `model="b=c"`},
		{"set a key", "", sgd, "tune.optimizer.lr=1e-4 tune.steps=null tune.lora.rank=2", `lora=on lora.rank=2 optimizer.lr=0.0001 optimizer.type="sgd"`},
		{"set a list, a map and a glob", "", sgd, "tune.paths=[a,b] tune.optimizer={type:\tadamw} tune.model=*.txt", `model="*.txt" paths=["a","b"] steps=5`},
		{"set a text that looks like YAML", "", tuned(""), "tune.model=[a-z] tune.paths={title}", `model="[a-z]" paths=["{title}"]`},
		{"set inside a short form", "", tuned("optimizer: sgd"), "tune.optimizer.lr=3", `optimizer.lr=3 optimizer.type="sgd"`},
		{"set inside a var", "", "vars: {l: {rank: 2, alpha: 4}}\n" + tuned(`lora: "${l}"`), "tune.lora.alpha=null", "lora=on lora.rank=2"},
		{"set a var named seed", "", "vars: {seed: 1}\n" + tuned(`steps: "${seed}"`), "seed=4", "steps=4"},
		{"the last set wins", "", tuned(""), "tune.steps=1 tune.steps=2", "steps=2"},
	} {
		t.Run(c.name, func(t *testing.T) {
			files(t, "graphs/g.yaml", c.graph, "graphs/base/b.yaml", c.base)
			g, err := pipeline.Load("graphs/g.yaml", testKinds(), strings.FieldsFunc(c.sets, func(r rune) bool { return r == ' ' })...)
			if err != nil {
				t.Fatal(err)
			}
			if got := describe(g); got != c.want {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
			checkSavedGraph(t, g)
		})
	}
}

// checkSavedGraph loads what a run folder would keep, and wants the same graph.
func checkSavedGraph(t interface {
	Helper()
	Fatalf(string, ...any)
}, g *pipeline.Graph) {
	t.Helper()
	text, err := g.YAML()
	if err == nil {
		err = os.WriteFile("saved.yaml", text, 0o666)
	}
	if err != nil {
		t.Fatalf("%v", err)
	}
	again, err := pipeline.Load("saved.yaml", testKinds())
	if err != nil {
		t.Fatalf("the saved graph does not load: %v\n%s", err, text)
	}
	if got, want := fmt.Sprint(again.Settings(true)), fmt.Sprint(g.Settings(true)); got != want {
		t.Fatalf("the saved graph has\n%s, want\n%s\n%s", got, want, text)
	}
}

func problems(t *testing.T, path string, sets ...string) string {
	t.Helper()
	_, err := pipeline.Load(path, testKinds(), sets...)
	if _, ok := errors.AsType[*pipeline.GraphError](err); !ok {
		text, _ := os.ReadFile(path)
		t.Fatalf("%.200s %s: got %v, want a GraphError", text, sets, err)
	}
	return err.Error()
}

func TestAllFaultsAtOnce(t *testing.T) {
	files(t, "g.yaml", `sede: 1
vars: {model: a}
stages:
  count: {to: -1, workers: 2}
  tune:
    in: cuont
    model: ${modle}
    steps: 1.5
    paths: ["${nope}"]
    optimizer: {type: adam, lr: fast, betas: [1], rl: 1}
  frok: {in: tune}
  fork: {in: tune}
  words: {in: tune}
`)
	want := `g.yaml:1:1: unknown key "sede"; did you mean "seed"?
g.yaml:4:15: count.to: -1 is too small; the least is 0
g.yaml:4:19: count: unknown key "workers"; choose from "from", "to", "use"
g.yaml:6:9: tune.in: unknown stage "cuont"; did you mean "count"?
g.yaml:7:12: unknown var "modle"; did you mean "model"?
g.yaml:8:12: tune.steps: want a whole number, got "1.5"
g.yaml:9:13: unknown var "nope"; choose from "model"
g.yaml:10:23: tune.optimizer.type: unknown value "adam"; did you mean "adamw"?
g.yaml:10:33: tune.optimizer.lr: want a number, got "fast"
g.yaml:10:46: tune.optimizer.betas: want a list of 2 values, got 1
g.yaml:10:51: tune.optimizer: unknown key "rl"; did you mean "lr"?
g.yaml:11:3: frok: unknown kind of stage "frok"; did you mean "fork"?
g.yaml:12:9: fork: the key "names" is missing: The outputs.
g.yaml:13:15: words.in: words takes string, but tune gives int`
	if got := problems(t, "g.yaml"); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

// Each graph has one fault, and must get one line.
func TestFaults(t *testing.T) {
	t.Setenv("IN_ENV", "x")
	forked := "stages:\n  count:\n  fork: {in: count, names: [a, b]}\n"
	aliases, vars := "vars:\n  v0: &v0 [x, x, x, x, x, x, x, x]\n", "vars:\n  v0: xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx\n"
	for i := 1; i < 12; i++ {
		aliases += fmt.Sprintf("  v%d: &v%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*v%d,", i-1), 8))
		vars += fmt.Sprintf("  v%d: %s\n", i, strings.Repeat(fmt.Sprintf("${v%d}", i-1), 8))
	}
	for _, c := range []struct{ graph, set, want string }{
		{"", "", `g.yaml: a graph is a map with the key "stages", but this file holds nothing`},
		{"name: a", "", "g.yaml:1:1: the graph has no stages"},
		{"stages: ${s}", "", `g.yaml:1:9: unknown var "s"`},
		{"name: ../a\n" + tuned(""), "", `g.yaml:1:7: name: "../a" cannot name a folder`},
		{"stages:\n\tcount:", "", "g.yaml:2:1: not valid YAML: found character that cannot start any token; indent with spaces"},
		{tuned("model: ${m}"), "", `g.yaml:3:28: not valid YAML: inside {} or [] a var needs quotes: "${m}"`},
		{"```yaml\n" + tuned("") + "```", "", "g.yaml:1:1: not valid YAML: remove the ``` lines"},
		{tuned("paths: [*.txt]"), "", "needs quotes"},
		{tuned("steps:5"), "", "g.yaml:3:21: tune: unknown key \"steps:5\"; put a space after the colon: steps: 5"},
		{tuned("steps: 1, steps: 2"), "", `g.yaml:3:31: the key "steps" is already on line 3`},
		{tuned("") + "---\nname: b", "", "a second YAML document"},
		{tuned("steps: 99999999999999999999"), "", "want a whole number"},
		{tuned("optimizer: {lr: .inf}"), "", "want a number"},
		{tuned("workers: 0"), "", "g.yaml:3:30: tune.workers: want 1 to 1024, got 0"},
		{tuned("model: bad"), "", "g.yaml:3:28: tune.model: there is no bad"},
		{tuned("every: bad"), "", "g.yaml:3:28: tune.every: cannot read bad"},
		{tuned("use: [tune]"), "", "g.yaml:3:26: tune.use: want text, got a list"},
		{"stages: {a.b: {use: count}}", "", `"a.b" cannot name a stage`},
		{"stages: {count: 3}", "", "count: want a map of the stage's keys"},

		{tuned(`model: "${env:NOT_SET}"`), "", "g.yaml:3:28: the environment variable NOT_SET is not set"},
		{tuned(`model: "${IN_ENV}"`), "", "write ${env:IN_ENV}"},
		{tuned(`model: "${a"`), "", "has no closing brace"},
		{"vars: {a: [1]}\n" + tuned(`model: "x${a}"`), "", "${a} holds a list, which cannot be part of a text"},
		{"vars: {a: '${b}', b: '${a}'}\n" + tuned(`model: "${a}"`), "", "g.yaml:1:22: the vars form a cycle: a -> b -> a"},
		{aliases + tuned(""), "", "expands past the limit"},
		{"a: &a [*a]", "", "expands past the limit"},
		{vars + tuned(`model: "${v11}"`), "", "the vars expand past the limit"},

		{"extends: gone.yaml", "", "g.yaml:1:10: cannot read the graph: open gone.yaml"},
		{"extends: ./g.yaml", "", "extends: a cycle: g.yaml -> g.yaml"},
		{"extends: base.yaml\nstages: {tnue: null}", "", `g.yaml:2:10: null removes a stage, but the graph that this one extends has no "tnue"; did you mean "tune"?`},
		{"extends: base.yaml\nstages: {tune: {stpes: null}}", "", `g.yaml:2:17: tune: unknown key "stpes"`},
		{"extends: base.yaml\nstages: {count: null}", "", `base.yaml:3:14: tune.in: unknown stage "count"`},
		{"extends: base.yaml\nstages: {tune: {columns: {b: int}}}", "", "cannot merge a map into the names at base.yaml:3:30"},

		{"stages: {tune: {}}", "", `g.yaml:1:10: tune: the key "in" is missing`},
		{"stages:\n  a: {use: tune, in: c}\n  b: {use: tune, in: a}\n  c: {use: tune, in: b}", "", "the stages form a cycle: a -> b -> c -> a"},
		{"stages: {tune: {in: tune}}", "", "cycle: tune -> tune"},
		{forked + "  tune: {in: fork}", "", "g.yaml:4:14: tune.in: fork has several outputs; name one: fork.a or fork.b"},
		{forked + "  tune: {in: fork.c}", "", `fork has no output "c"; choose from "a", "b"`},
		{forked + "  tune: {in: [fork.a, fork.b]}", "", "want the name of one stage"},

		{tuned(""), "tune.steps", "--set tune.steps: want KEY=VALUE"},
		{tuned(""), "tune.stpes=1", `--set tune.stpes=1: tune: unknown key "stpes"; did you mean "steps"?`},
		{tuned(""), "tnue.steps=1", `the graph has no stage "tnue"; did you mean "tune"?`},
		{tuned(""), "stages.tnue=null", `the graph has no stage "tnue"`},
		{tuned("steps: 1"), "tune.steps.x=1", "tune.steps: want a whole number, got a map"},
		{"vars: {model: a}\n" + tuned(""), "modle=b", `the graph has no var "modle"; did you mean "model"?`},
		{"vars: {model: a}\n" + tuned(""), "model=b", `--set model: no stage reads the var "model"`},
		{tuned(""), "seed=x", "--set seed=x: seed: want a whole number"},
	} {
		files(t, "g.yaml", c.graph, "base.yaml", tuned("columns: [a]"))
		if got := problems(t, "g.yaml", strings.Fields(c.set)...); !strings.Contains(got, c.want) || strings.Contains(got, "\n") {
			t.Errorf("%.200s --set %s\ngot  %s\nwant %s", c.graph, c.set, got, c.want)
		}
	}
}

func TestNameAndSeed(t *testing.T) {
	files(t, "a/run.v2.yaml", "seed: 3\n"+tuned(""))
	g, err := pipeline.Load("a/run.v2.yaml", testKinds())
	if err != nil || g.Name != "run.v2" || g.Seed != 3 {
		t.Fatal(g, err)
	}
	if g, err = g.With("name=x", "seed=4", "tune.steps=2"); err != nil || g.Name != "x" || g.Seed != 4 || describe(g) != "steps=2" {
		t.Fatal(g, err)
	}
	if _, fixed := g.Settings(false)["tune"]["steps"]; fixed {
		t.Error("a free key is listed as fixed")
	}
}

func TestSecretsStayOut(t *testing.T) {
	t.Setenv("TOKEN", "hunter2hunter2")
	files(t, "g.yaml", `vars: {t: "${env:TOKEN}"}
stages:
  count: {from: "https://me:hunter2@example.org/a?sig=hunter2"}
  tune: {in: count, model: "$${x}-${t}", paths: ["s3://key:hunter2/x@bucket/a"], config: {k: "${t}"}}`)
	g, err := pipeline.Load("g.yaml", testKinds())
	if err != nil {
		t.Fatal(err)
	}
	saved, _ := g.YAML()
	if !strings.Contains(string(saved), "$${x}-${env:TOKEN}") || !strings.Contains(string(saved), "https://example.org/a") {
		t.Errorf("the saved graph lost what is no secret:\n%s", saved)
	}
	shown := string(saved) + fmt.Sprint(g.Settings(true))
	for _, set := range []string{"tune.steps=${t}", "tune.model=bad${t}", "tune.every=bad${t}", "tune.optimizer=${t}", "name=/${t}",
		"tune.model=bad://me:hunter2@host", "tune.nope=https://host/?sig=hunter2"} {
		shown += problems(t, "g.yaml", set) + "\n"
	}
	if strings.Contains(shown, "hunter2") {
		t.Errorf("a secret shows:\n%s", shown)
	}

	t.Setenv("TOKEN", "another")
	if other, err := pipeline.Load("g.yaml", testKinds()); err != nil || describe(other) == describe(g) {
		t.Errorf("two values of a secret are one setting (%v)", err)
	}
}

func TestKeys(t *testing.T) {
	var got []string
	for _, k := range testKinds()[1].Keys() {
		got = append(got, strings.TrimSuffix(k.Name+"="+k.Default, "="))
	}
	want := `in model steps shuffle=true paths columns optimizer optimizer.type="adamw" optimizer.lr=1 optimizer.betas lora lora.rank=8 lora.alpha=16 every config workers`
	if strings.Join(got, " ") != want {
		t.Errorf("got %s", got)
	}
}
