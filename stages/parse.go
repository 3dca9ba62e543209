package stages

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/flow/flow/formats/codec"
	"github.com/flow/flow/formats/records"
	"github.com/flow/flow/pipeline"
)

var parseKind = pipeline.Define("parse", parse{Format: "auto", Header: true, Quotes: true, NextSentence: "auto", OnError: "fail"}).WithRevision(1).
	WithHelp("Turns files into documents: JSON Lines, JSON, CSV, TSV, Parquet, Arrow, plain pickles, text or masked HDF5 shards.")

type parse struct {
	In           pipeline.In[Bytes]
	Out          pipeline.Out[Docs]
	Format       string            `yaml:"format" enum:"auto,jsonl,json,csv,tsv,parquet,arrow,pickle,text,paragraphs,lines,hdf5" help:"By default each file's content and name decide. text makes one document of a file."`
	Records      string            `yaml:"records" help:"The key of the list of records, where JSON or a pickle wraps them in an object."`
	Field        string            `yaml:"field" help:"The field that holds the text; by default text. Dots lead into objects and lists: meta.title, pair.0."`
	Template     string            `yaml:"template" help:"The text, made of several fields in braces, such as \"{title}: {body}\"."`
	Prompt       string            `yaml:"prompt" help:"The field or template of a prompt, on which the model is not trained."`
	Completion   string            `yaml:"completion" help:"The field or template of the prompt's answer."`
	Chat         bool              `yaml:"chat" help:"Makes prompt and completion a user's and an assistant's message, for the chat template. Either may also be a list of messages."`
	System       string            `yaml:"system" help:"The field or template of a system message, to put before a chat."`
	Messages     string            `yaml:"messages" help:"The field that holds a chat, with role and content, or ShareGPT's from and value."`
	IDs          string            `yaml:"ids" help:"The field that holds token ids, for data that is tokenized already."`
	Targets      string            `yaml:"targets" help:"The field that says which ids are trained on: labels with -100, or a mask. all trains on every one."`
	Tokenizer    string            `yaml:"tokenizer" flow:"nokey" help:"The tokenizer that made the ids; by default that of step.model."`
	Columns      map[string]string `yaml:"columns" enum:"string,int,float,bool" help:"Fields to carry beside the text: a list of names, or each name with its type."`
	Optional     []string          `yaml:"optional" help:"Columns and fields of templates that a record may lack."`
	Encoding     string            `yaml:"encoding" help:"The encoding of files without a byte-order mark, such as windows-1252. Setting it turns undecodable bytes into U+FFFD."`
	Delimiter    string            `yaml:"delimiter" help:"The character between a table's cells, or tab. By default the header decides."`
	Header       bool              `yaml:"header" help:"Whether a table has a header. Without one its fields are 0, 1 and so on."`
	Quotes       bool              `yaml:"quotes" help:"Whether double quotes can enclose a table's cells."`
	NextSentence string            `yaml:"next_sentence" enum:"auto,true,false" flow:"nokey" help:"Whether to read the segments and next-sentence labels of HDF5 shards. By default the first shard decides."`
	Limit        int               `yaml:"limit" min:"1" help:"Stop after this many documents."`
	OnError      string            `yaml:"on_error" enum:"fail,skip" help:"skip counts a bad record and keeps it, with the reason, in the run folder."`

	parser     *records.Parser
	info       Info
	vocabulary int
	// model is the step's, whose tokenizer is the default.
	model string
}

// shardColumns are the names that a cache gives its own columns.
var shardColumns = []string{"text", "input_ids", "seq_lengths", "loss_mask", "text_hash", "prompt_bytes", "token_type_ids", "next_sentence_label", "labels"}

func (s *parse) Check(c *pipeline.Check) {
	spec := records.Spec{
		Format: s.Format, Field: s.Field, Template: s.Template, Prompt: s.Prompt, Completion: s.Completion,
		Messages: s.Messages, IDs: s.IDs, Optional: s.Optional, Chat: s.Chat, System: s.System, Targets: s.Targets, Records: s.Records,
		Encoding: s.Encoding, Delimiter: s.Delimiter, NoHeader: !s.Header, NoQuotes: !s.Quotes,
	}
	if s.Format == "hdf5" {
		spec = records.Spec{}
	}
	if step, ok := c.Anywhere("step").(*step); ok {
		s.model = step.Model
	}
	s.info = Info{Content: Text}
	for _, name := range slices.Sorted(maps.Keys(s.Columns)) {
		if slices.Contains(shardColumns, name) {
			c.Errorf("columns", "%q cannot be carried, because a cache has a column of its own by that name", name)
		}
		column := Column{Name: name, Type: s.Columns[name]}
		if column.Type == "" {
			column.Type = "string"
		}
		s.info.Columns = append(s.info.Columns, column)
		spec.Columns = append(spec.Columns, records.Column{Name: name, Type: column.Type})
	}
	var faults []*records.SettingError
	s.parser, faults = records.NewParser(spec)
	for _, f := range faults {
		c.Errorf(f.Key, "%s", f.Message)
	}
	switch {
	case s.IDs != "":
		s.info.Content, s.info.Masked = Tokens, s.Targets != "" && s.Targets != records.AllTargets
	case s.Messages != "" || s.Chat:
		s.info.Content = Messages
	case s.Prompt != "":
		s.info.Content = Prompts
	}
}

func (s *parse) Plan(ctx context.Context, p *pipeline.Plan) (err error) {
	if s.Limit == 0 {
		p.PerItem()
	}
	first, _ := s.In.Info().(firstFile)
	if s.Format == "hdf5" || s.Format == "auto" && slices.Contains([]string{".h5", ".hdf5"}, codec.Suffix(first.name)) {
		if err := s.planShards(ctx, p, first); err != nil {
			return err
		}
	} else if p.Given("next_sentence") {
		return p.Errorf("next_sentence", "has no effect without HDF5 shards; set format to hdf5, or remove the key")
	}
	switch name := cmp.Or(s.Tokenizer, s.model); {
	case s.info.Content != Tokens && s.Tokenizer != "":
		return p.Errorf("tokenizer", "has no effect without ids or format hdf5; to tokenize text, add a tokenize stage")
	case s.info.Content != Tokens:
	case name == "":
		return p.Errorf("", `the key "tokenizer" is missing, and the graph has no step whose model could give one`)
	default:
		if s.info.Tokenizer, err = loadTokenizer(ctx, p, name, nil); err != nil {
			return err
		}
		s.vocabulary = s.info.Tokenizer.Size()
	}
	s.Out.SetInfo(s.info)
	return nil
}
