package jinja

import (
	"strings"
	"time"
)

// today is the day that every template sees, so that a chat's ids do not change overnight. It is
// the one that Llama 3's templates write when they are given none.
var today = time.Date(2024, time.July, 26, 0, 0, 0, 0, time.UTC)

// dateLayouts maps the directives of strftime to Go's layouts.
var dateLayouts = map[string]string{
	"Y": "2006", "y": "06", "m": "01", "-m": "1", "d": "02", "-d": "2", "b": "Jan", "B": "January", "a": "Mon", "A": "Monday",
	"H": "15", "I": "03", "M": "04", "S": "05", "p": "PM", "F": time.DateOnly, "T": time.TimeOnly, "%": "%",
}

var globals = map[string]function{
	"raise_exception": func(r *run, a arguments) any { panic(Raised(r.text(a.bind("message")[0]))) },
	"namespace":       func(r *run, a arguments) any { return namespace{dictionary(r, a)} },
	"dict":            func(r *run, a arguments) any { return dictionary(r, a) },
	"range":           numbers,
	"strftime_now":    formatToday,
}

func dictionary(_ *run, a arguments) *Dict {
	if len(a.list) > 0 {
		fail("namespace and dict support only named arguments")
	}
	return &a.named
}

func numbers(r *run, a arguments) any {
	p := a.bind("start", "stop", "step")
	if p[1] == absent {
		p[0], p[1] = 0, p[0]
	}
	start, stop, step := integer(p[0]), integer(p[1]), integer(or(p[2], 1))
	if step == 0 {
		fail("range cannot have a step of 0")
	}
	r.spendEach(max(0, (stop-start)/step), 4*stepCost)
	list := []any{}
	for i := start; step > 0 && i < stop || step < 0 && i > stop; i += step {
		list = append(list, i)
	}
	return list
}

func formatToday(r *run, a arguments) any {
	format := as[string](a.bind("format")[0], "a format for strftime_now")
	r.spendEach(len(format), stepCost)
	var out strings.Builder
	for {
		before, after, found := strings.Cut(format, "%")
		if out.WriteString(before); !found {
			return out.String()
		}
		directive := after[:min(len(after), 1+len(signAt(after)))]
		layout, ok := dateLayouts[directive]
		if !ok {
			fail("strftime_now does not support %q", "%"+directive)
		}
		out.WriteString(today.Format(layout))
		format = after[len(directive):]
	}
}
