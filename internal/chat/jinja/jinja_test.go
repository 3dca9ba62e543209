package jinja

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"
)

type fixture struct {
	Messages []struct{ Role, Content string }
	Cases    []struct {
		Source string
		Want   *string
	}
}

func readFixture(t testing.TB) (f fixture) {
	data, err := os.ReadFile("testdata/cases.json")
	if err == nil {
		err = json.Unmarshal(data, &f)
	}
	if err != nil {
		t.Fatal(err)
	}
	return f
}

// render runs a template with the variables of testdata/make.py.
func (f fixture) render(source string) (string, error) {
	parsed, err := Parse(source)
	if err != nil {
		return "", err
	}
	variables, messages := &Dict{}, []any{}
	for i, m := range f.Messages {
		messages = append(messages, &Dict{[]string{"role", "content"}, []any{m.Role, m.Content}})
		variables.Set("sua"[i:i+1], m.Content)
	}
	variables.Set("messages", messages)
	variables.Set("tools", nil)
	return parsed.Render(variables, 0)
}

func TestMatchesJinja(t *testing.T) {
	f := readFixture(t)
	for _, c := range f.Cases {
		switch got, err := f.render(c.Source); {
		case c.Want == nil && err == nil:
			t.Errorf("%q gives %q, but Jinja fails", c.Source, got)
		case c.Want != nil && (err != nil || got != *c.Want):
			t.Errorf("%q\n got %q, %v\nwant %q", c.Source, got, err, *c.Want)
		}
	}
}

func TestRefusals(t *testing.T) {
	const work, nested = "far more work", "nested more than"
	grow := func(start, step, end string) string {
		return "{% set n = namespace(x=" + start + ") %}{% for i in range(80) %}{% set n.x = " + step + " %}{% endfor %}" + end
	}
	f := readFixture(t)
	for source, want := range map[string]string{
		"\n\n{{ u | wordwrap }}":                `line 3: the filter "wordwrap" is not supported`,
		"{{ '\n' }}\n{{ u.zfill(3) }}":          `line 3: found the string`,
		"\n{{ missing.role }}":                  `line 2: "missing" is undefined`,
		"\n{% if 1 2 %}{% endif %}":             "line 2",
		"{{ 1 < 2 < 3 }}":                       "chained comparisons",
		"{{ messages }}":                        "use tojson",
		"{{ 99999 * 99999 }}":                   "numbers beyond",
		"{{ strftime_now('%j') }}":              `"%j"`,
		"{% include 'jinja.go' %}":              `"include": it is out of place or not supported`,
		"{% extends 'jinja.go' %}":              `"extends": it is out of place or not supported`,
		"{% import 'jinja.go' as j %}":          `"import": it is out of place or not supported`,
		"{% from 'jinja.go' import j %}":        `"from": it is out of place or not supported`,
		"{{ 'x' * 2000000000 }}":                work,
		"{{ range(2000000000) }}":               work,
		"{{ [[1]] | tojson(indent=999999999)}}": work,
		"{{ (u * 9999).replace('', u * 9999)}}": work,

		"{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}": work,
		"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}":                                nested,

		grow("'x'", "n.x + n.x", ""):                  work,
		grow("[1]", "n.x + n.x", ""):                  work,
		grow("1", "[n.x, n.x]", "{{ n.x | tojson }}"): work,
		grow("1", "[n.x, n.x]", "{{ n.x == n.x }}"):   work,
		grow("1", "n", "{{ n | tojson }}"):            "a value that JSON has",
		"{{" + strings.Repeat("(", 9999):              nested,
		"{{ 1" + strings.Repeat("+1", 9999) + "}}":    nested,
		strings.Repeat("{% if 1 %}", 9999):            nested,
		strings.Repeat("x", maxSource+1):              "the limit is",
	} {
		if _, err := f.render(source); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80q: got %.200v, want %q", source, err, want)
		}
	}
}

func TestRaisedKeepsItsWords(t *testing.T) {
	_, err := readFixture(t).render("{{ raise_exception('No ' + messages[0].role) }}")
	if !errors.Is(err, Raised("No system")) {
		t.Errorf("got %v", err)
	}
}

func TestTheDayIsFixed(t *testing.T) {
	got, err := readFixture(t).render("{{ strftime_now('%d %b %Y, %A %-m/%y 100%%') }}")
	if want := "26 Jul 2024, Friday 7/24 100%"; got != want {
		t.Errorf("got %q, %v, want %q", got, err, want)
	}
}

func FuzzRender(f *testing.F) {
	fixture := readFixture(f)
	for _, c := range fixture.Cases {
		f.Add(c.Source)
	}
	f.Fuzz(func(t *testing.T, source string) {
		got, err := fixture.render(source)
		if !strings.ContainsAny(source, "{\r") && len(source) <= maxSource && got != strings.TrimSuffix(source, "\n") {
			t.Errorf("plain text became %q, %v", got, err)
		}
	})
}
