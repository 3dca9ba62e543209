package stages

import (
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/flow/flow/pipeline"
)

var filterKind = pipeline.Define("filter", filter{}).WithRevision(1).
	WithHelp("Keeps the documents that pass every test given, and counts the others.")

type filter struct {
	In        pipeline.In[Docs]
	Out       pipeline.Out[Docs]
	MinLength int      `yaml:"min_length" min:"0" help:"Shortest document kept: in characters, or in tokens after tokenize."`
	MaxLength *int     `yaml:"max_length" min:"0" help:"Longest document kept."`
	Field     string   `yaml:"field" help:"The carried column that the keys below test, instead of the text."`
	Match     string   `yaml:"match" help:"Keep only what this regular expression (RE2) is found in."`
	Exclude   string   `yaml:"exclude" help:"Drop what this regular expression is found in."`
	Equals    []string `yaml:"equals" help:"Keep only documents whose field has one of these values."`
	Min       *float64 `yaml:"min" help:"Least value kept of a numeric field."`
	Max       *float64 `yaml:"max" help:"Greatest value kept of a numeric field."`

	match, exclude *regexp.Regexp
	tokens         bool
	column         int
}

func (s *filter) Check(c *pipeline.Check) {
	compile := func(key, pattern string) *regexp.Regexp {
		re, err := regexp.Compile(pattern)
		if err != nil {
			c.Errorf(key, "%v", err)
		} else if c.Given(key) {
			return re
		}
		return nil
	}
	s.match, s.exclude = compile("match", s.Match), compile("exclude", s.Exclude)
	valueTests := []string{"equals", "min", "max"}
	for _, key := range valueTests {
		if c.Given(key) && s.Field == "" {
			c.Errorf(key, `tests a column; name it with "field"`)
		}
	}
	fieldTest := slices.ContainsFunc(append(valueTests, "match", "exclude"), c.Given)
	switch {
	case s.Field != "" && !fieldTest:
		c.Errorf("field", "has no effect without match, exclude, equals, min or max")
	case !fieldTest && !c.Given("min_length") && !c.Given("max_length"):
		c.Errorf("", "has no test; give min_length, max_length, match, exclude, or field with equals, min or max")
	case s.MaxLength != nil && *s.MaxLength < s.MinLength:
		c.Errorf("max_length", "is below min_length, so nothing would be kept")
	case s.Min != nil && s.Max != nil && *s.Max < *s.Min:
		c.Errorf("max", "is below min, so nothing would be kept")
	}
}

func (s *filter) Plan(_ context.Context, p *pipeline.Plan) (err error) {
	p.PerItem()
	info := InfoOf(s.In)
	s.tokens = info.Content == Tokens
	if s.Field == "" {
		if s.tokens && (s.match != nil || s.exclude != nil) {
			return p.Errorf("in", "a pattern needs text, but %s gives tokens; put this stage before tokenize", s.In.From())
		}
		return nil
	}
	if s.column, err = info.column(p, "field", s.Field); err != nil {
		return err
	}
	if kind := info.Columns[s.column].Type; (s.Min != nil || s.Max != nil) && kind != "int" && kind != "float" {
		return p.Errorf("field", "min and max need a number, but %q is a %s; set parse.columns to {%s: float}", s.Field, kind, s.Field)
	}
	return nil
}

func (s *filter) Run(ctx context.Context, env *pipeline.Env) error {
	return KeepDocs(ctx, env, s.In, s.Out, func(d Doc) bool { return s.lengthPasses(d) && s.valuePasses(d) })
}

func (s *filter) lengthPasses(d Doc) bool {
	length := len(d.IDs)
	if !s.tokens && (s.MinLength > 0 || s.MaxLength != nil) {
		length = utf8.RuneCountInString(d.Text)
	}
	return length >= s.MinLength && (s.MaxLength == nil || length <= *s.MaxLength)
}

func (s *filter) valuePasses(d Doc) bool {
	text := d.Text
	if s.Field != "" {
		value := d.Columns[s.column]
		x, numeric := value.(float64)
		if i, ok := value.(int64); ok {
			x, numeric = float64(i), true
		}
		if s.Min != nil && (!numeric || !(x >= *s.Min)) || s.Max != nil && (!numeric || !(x <= *s.Max)) {
			return false
		}
		text = columnText(value)
		if s.Equals != nil && !slices.ContainsFunc(s.Equals, func(want string) bool { return sameValue(value, want) }) {
			return false
		}
	}
	return (s.match == nil || s.match.MatchString(text)) && (s.exclude == nil || !s.exclude.MatchString(text))
}

// sameValue compares by the column's type, so that 1.0 equals 1 in a column of numbers.
func sameValue(value any, want string) bool {
	switch v := value.(type) {
	case float64:
		x, err := strconv.ParseFloat(want, 64)
		return err == nil && x == v
	case bool:
		return strings.EqualFold(want, strconv.FormatBool(v))
	}
	return value != nil && columnText(value) == want
}
