package stages

import (
	"context"
	"fmt"
	"hash/crc32"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/flow/flow/formats/codec"
	"github.com/flow/flow/internal/source"
	"github.com/flow/flow/pipeline"
)

var fetchKind = pipeline.Define("fetch", fetch{}).WithRevision(1).
	WithHelp("Reads files, folders, globs and URLs (http, https, hf, s3), in a fixed order.")

type fetch struct {
	Out    pipeline.Out[Bytes]
	Paths  [][]string `yaml:"paths" flow:"nokey" help:"Files, folders, globs and URLs. An entry may be a list of mirrors: the first that exists serves."`
	List   []string   `yaml:"list" flow:"nokey" help:"Files that name one path or URL a line, relative to the list. They are read after paths."`
	SHA256 []string   `yaml:"sha256" flow:"nokey" help:"The checksum of each entry of paths, in the same order; \"\" leaves one unchecked."`

	entries []source.Entry
	parts   [][]*source.File
}

func (s *fetch) Check(c *pipeline.Check) {
	if len(s.Paths) == 0 && len(s.List) == 0 {
		c.Errorf("", `names no files; give "paths" or "list"`)
	}
	if len(s.SHA256) > 0 && len(s.SHA256) != len(s.Paths) {
		c.Errorf("sha256", `has %d checksums for %d entries of paths; give one for each, or "" for none`, len(s.SHA256), len(s.Paths))
		return
	}
	for i, mirrors := range s.Paths {
		e := source.Entry{Mirrors: mirrors}
		if err := e.Check(); err != nil {
			c.Errorf("paths", "%v", err)
		} else if len(s.SHA256) > 0 {
			e.SHA256 = s.SHA256[i]
			if err := e.Check(); err != nil {
				c.Errorf("sha256", "%v", err)
			}
		}
		s.entries = append(s.entries, e)
	}
	for _, list := range s.List {
		if err := (source.Entry{Mirrors: []string{list}}).Check(); err != nil {
			c.Errorf("list", "%v", err)
		}
	}
}

func (s *fetch) Plan(ctx context.Context, p *pipeline.Plan) error {
	opts := source.Options{
		Workers:  p.Workers(),
		Notice:   func(text string) { p.Notice("%s", text) },
		Progress: func(name string, done, total int64) { p.Progress(done, total, "bytes", "hashing "+name) },
	}
	entries := slices.Clone(s.entries)
	for _, list := range s.List {
		listed, err := source.ReadList(ctx, list, opts)
		if err != nil {
			return err
		}
		entries = append(entries, listed...)
	}
	files, err := source.List(ctx, entries, opts)
	if err != nil {
		return err
	}
	s.parts = groupFiles(files)
	parts := make([]pipeline.Part, len(s.parts))
	for i, group := range s.parts {
		parts[i] = partOf(group)
	}
	p.Parts(parts)
	p.Report("files", len(files))
	p.Report("input_bytes", totalSize(files))
	s.Out.SetInfo(firstFile{files[0].Name, func(ctx context.Context, use func(codec.File) error) error {
		local, err := files[0].Path(ctx, func(done, total int64) { p.Progress(done, total, "bytes", "downloading "+files[0].Name) })
		if err != nil {
			return err
		}
		data, err := os.Open(local)
		if err != nil {
			return err
		}
		defer func() { _ = data.Close() }() // It was only read.
		return use(codec.File{Name: files[0].Name, Data: data, Path: local})
	}})
	return nil
}

// firstFile is the info on a port of file contents, for a stage whose plan depends on what the files
// hold. Opening it may cost a download.
type firstFile struct {
	name string
	open func(ctx context.Context, use func(codec.File) error) error
}

func totalSize(files []*source.File) (size int64) {
	for _, f := range files {
		size += f.Size
	}
	return size
}

// groupFiles gives each file a part of its own, unless that would turn a folder of many small
// files into as many shards. A group ends where a name's hash says so, not after a count, so that
// adding a file changes one group.
func groupFiles(files []*source.File) (groups [][]*source.File) {
	const many, small, usual, most = 256, 4 << 20, 64, 512
	open := false
	for _, f := range files {
		joins := len(files) > many && f.Size < small
		if !open || !joins {
			groups = append(groups, nil)
		}
		last := &groups[len(groups)-1]
		*last = append(*last, f)
		// The cap is for a corpus whose files all have one name, each in its own folder.
		open = joins && crc32.ChecksumIEEE([]byte(path.Base(f.Name)))%usual != 0 && len(*last) < most
	}
	return groups
}

// extensions matches the end of a name that could say what format it holds, as in .jsonl.zst.
var extensions = regexp.MustCompile(`(\.[A-Za-z][A-Za-z0-9]*){1,3}$`)

func partOf(files []*source.File) pipeline.Part {
	lines := make([]string, len(files))
	for i, f := range files {
		lines[i] = strings.TrimSpace(f.Fingerprint + " " + strings.ToLower(extensions.FindString(f.Name)))
	}
	if len(files) == 1 {
		return pipeline.Part{Name: files[0].Name, Content: lines[0]}
	}
	return pipeline.Part{
		Name:    fmt.Sprintf("%s and %d more", files[0].Name, len(files)-1),
		Content: fmt.Sprintf("files:%x", xxh3.HashString128(strings.Join(lines, "\n")).Bytes()),
	}
}

// fetched is a file on its way from the list to the output.
type fetched struct {
	*source.File
	part int
	path string
	err  error
}

func (s *fetch) Run(ctx context.Context, env *pipeline.Env) error {
	var wanted []fetched
	bar := fetchBar{env: env, reached: map[*source.File]int64{}}
	for i, files := range s.parts {
		if s.Out.WantsPart(i) {
			bar.total += totalSize(files)
			for _, f := range files {
				wanted = append(wanted, fetched{File: f, part: i})
			}
		}
	}
	// The workers download the next files while this one is read. A failure must end their downloads.
	downloads, stop := context.WithCancel(ctx)
	defer stop()
	feed := func(_ context.Context, yield func(fetched) error) error {
		for _, f := range wanted {
			if err := yield(f); err != nil {
				return err
			}
		}
		return nil
	}
	download := func(f fetched) (fetched, error) {
		f.path, f.err = f.Path(downloads, func(done, _ int64) { bar.reach(f.File, done) })
		return f, nil
	}
	return pipeline.Ordered(ctx, env, feed, func() func(fetched) (fetched, error) { return download },
		func(ctx context.Context, f fetched) error {
			if f.err == nil {
				f.err = s.send(ctx, f, &bar)
			}
			if f.err != nil {
				stop()
			}
			return f.err
		})
}

func (s *fetch) send(ctx context.Context, f fetched, bar *fetchBar) error {
	defer bar.forget(f.File)
	var sent int64
	return f.Read(f.path, chunkBytes, func(data []byte, last bool) error {
		err := s.Out.Send(ctx, Bytes{Part: f.part, Name: f.Name, Path: f.path, Data: data, Last: last})
		sent += int64(len(data))
		bar.reach(f.File, sent)
		return err
	})
}

// fetchBar counts each byte once, when it is downloaded or else when it is sent.
type fetchBar struct {
	env         *pipeline.Env
	mu          sync.Mutex
	reached     map[*source.File]int64
	done, total int64
}

func (b *fetchBar) reach(f *source.File, offset int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if gain := offset - b.reached[f]; gain > 0 {
		b.reached[f], b.done = offset, b.done+gain
		b.env.Progress(b.done, max(b.done, b.total), "bytes", f.Name)
	}
}

func (b *fetchBar) forget(f *source.File) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.reached, f)
}
