package cmd

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/flow/flow/internal/display"
	"github.com/flow/flow/pipeline"
	"github.com/flow/flow/stages"
)

// peeker prints the first items of a stage.
type peeker struct {
	*app
	most, shown int
	full, ids   bool
	info        stages.Info
	// file is the one whose first bytes were shown last, until its end.
	file string
}

// peekItem is one item as --json prints it.
type peekItem struct {
	File    string         `json:"file,omitempty"`
	Line    int            `json:"line,omitempty"`
	Batch   int            `json:"batch,omitempty"`
	Text    *string        `json:"text,omitempty"`
	Prompt  int            `json:"prompt_bytes,omitempty"`
	IDs     []int32        `json:"input_ids,omitempty"`
	Lengths []int32        `json:"seq_lengths,omitempty"`
	Labels  []int32        `json:"labels,omitempty"`
	Targets []bool         `json:"targets,omitempty"`
	Columns map[string]any `json:"columns,omitempty"`

	noun string
}

func (a *app) peekCommand() *cobra.Command {
	var f graphFlags
	p := peeker{app: a}
	c := a.graphCommand(&f, &cobra.Command{
		Use:   "peek GRAPH STAGE",
		Short: "Show the first items that a stage puts out",
		Args:  arguments("GRAPH", "STAGE"),
	}, func(ctx context.Context, more []string) error {
		if p.most < 1 {
			return usageError("--items: want 1 or more, got %d", p.most)
		}
		graph, err := a.load(&f)
		if err != nil {
			return err
		}
		run, err := a.perform(ctx, graph, pipeline.Options{Until: more[0], Peek: p.take}, nil)
		if err != nil {
			return err
		}
		if p.shown == 0 {
			a.warn("%s puts out nothing", more[0])
		}
		for _, s := range newReport(run).Stages {
			if n, ok := s.Facts["skipped"]; ok {
				a.warn("%s: skipped %d so far", s.Name, n)
			}
		}
		return nil
	})
	c.Flags().IntVarP(&p.most, "items", "n", 3, "how many items to show")
	c.Flags().BoolVar(&p.full, "full", false, "show long items whole")
	c.Flags().BoolVar(&p.ids, "ids", false, "show token ids too")
	return c
}

func (p *peeker) take(ctx context.Context, item, info any) (more bool, err error) {
	p.info, _ = info.(stages.Info)
	switch item := item.(type) {
	case stages.Bytes:
		if p.file == "" {
			err = p.show(peekItem{noun: "file", File: item.Name, Text: new(string(item.Data[:min(len(item.Data), 4096)]))})
		}
		if p.file = item.Name; item.Last {
			p.file = ""
		}
	case stages.Docs:
		for i := 0; i < len(item.Items) && p.shown < p.most && err == nil; i++ {
			err = p.show(p.document(item.Items[i]))
		}
	case stages.Rows:
		err = p.showRows(item.Items, 0)
	case stages.Dataset:
		if p.info.RowLength == 0 {
			return false, usageError("that dataset holds no rows; peek at the cache itself")
		}
		return false, p.showBatches(ctx, item.InOrder(), false)
	case stages.Batches:
		return false, p.showBatches(ctx, item, true)
	default:
		err = p.show(peekItem{noun: "item", Text: new(fmt.Sprintf("%+v", item))})
	}
	return p.shown < p.most, err
}

func (p *peeker) showBatches(ctx context.Context, batches stages.Batches, numbered bool) error {
	number := 0
	for rows, err := range batches.Read(ctx, 0, batches.PerEpoch()) {
		if numbered {
			number++
		}
		if err == nil {
			err = p.showRows(rows, number)
		}
		if err != nil || p.shown >= p.most {
			return err
		}
	}
	return nil
}

func (p *peeker) showRows(rows []stages.Row, batch int) error {
	for _, row := range rows[:min(len(rows), p.most-p.shown)] {
		item := peekItem{noun: "row", Batch: batch, IDs: row.IDs, Lengths: row.Lengths, Labels: row.Labels, Targets: targets(row.Mask, row.Labels, row.Lengths), Columns: map[string]any{}}
		for i, c := range p.info.Columns {
			var values []any
			for _, columns := range row.Columns {
				values = append(values, columns[i])
			}
			item.Columns[c.Name] = values
		}
		if err := p.show(item); err != nil {
			return err
		}
	}
	return nil
}

func (p *peeker) document(d stages.Doc) peekItem {
	item := peekItem{noun: "document", File: d.File, Line: d.Line, Prompt: d.Prompt, Columns: map[string]any{}}
	if p.info.Content == stages.Tokens {
		item.IDs, item.Labels, item.Targets = d.IDs, d.Labels, targets(d.Mask, d.Labels, []int32{int32(len(d.IDs))})
	} else {
		item.Text = &d.Text
	}
	for i, c := range p.info.Columns {
		item.Columns[c.Name] = d.Columns[i]
	}
	return item
}

// targets says which tokens the model learns to predict. A decoder never predicts a document's first.
func targets(mask []bool, labels, lengths []int32) (all []bool) {
	if labels != nil {
		for _, label := range labels {
			all = append(all, label != stages.NoLabel)
		}
		return all
	}
	for _, n := range lengths {
		for i := range n {
			all = append(all, i > 0 && (mask == nil || mask[len(all)]))
		}
	}
	return all
}

const shownRunes = 1200

func (p *peeker) show(item peekItem) error {
	p.shown++
	if p.json {
		if item.Text == nil {
			item.Text = new(p.info.Tokenizer.Decode(item.IDs, false))
		}
		return p.printJSON(item)
	}
	heading := []string{fmt.Sprint(item.noun, " ", p.shown)}
	if item.Batch > 0 {
		heading = append(heading, fmt.Sprint("batch ", item.Batch))
	}
	if item.Line > 0 {
		heading = append(heading, fmt.Sprint(item.File, " line ", item.Line))
	} else if item.File != "" {
		heading = append(heading, item.File)
	}
	var body string
	if item.Text == nil {
		count := len(slices.DeleteFunc(slices.Clone(item.Targets), func(t bool) bool { return !t }))
		heading, body = append(heading, fmt.Sprintf("%d tokens, %d targets", len(item.IDs), count)), p.decode(item)
	} else if body = *item.Text; p.info.Content == stages.Prompts {
		body = body[:item.Prompt] + "«" + body[item.Prompt:] + "»"
	}
	for _, c := range p.info.Columns {
		heading = append(heading, fmt.Sprintf("%s=%v", c.Name, item.Columns[c.Name]))
	}
	if runes := []rune(body); !p.full && len(runes) > shownRunes {
		body = fmt.Sprintf("%s\n[… %d characters; --full shows them …]\n%s", string(runes[:shownRunes*3/4]), len(runes)-shownRunes, string(runes[len(runes)-shownRunes/4:]))
	}
	p.say("── %s\n%s", display.Plain(strings.Join(heading, ", ")), display.Plain(body))
	if p.ids && item.Text == nil {
		p.say("%v", item.IDs)
	}
	return nil
}

// decode writes tokens as text, with the targets in «» and a rule between documents.
func (p *peeker) decode(item peekItem) string {
	lengths := item.Lengths
	if lengths == nil {
		lengths = []int32{int32(len(item.IDs))}
	}
	var pieces []string
	at := 0
	for _, n := range lengths {
		var text strings.Builder
		for end := at + int(n); at < end; {
			from := at
			for at < end && item.Targets[at] == item.Targets[from] {
				at++
			}
			if run := p.info.Tokenizer.Decode(item.IDs[from:at], false); item.Targets[from] {
				text.WriteString("«" + run + "»")
			} else {
				text.WriteString(run)
			}
		}
		pieces = append(pieces, text.String())
	}
	return strings.Join(pieces, "\n┈┈ next document\n")
}
