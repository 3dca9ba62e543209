package stages

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/flow/flow/formats/codec"
	"github.com/flow/flow/internal/suggest"
	"github.com/flow/flow/pipeline"
)

var decompressKind = pipeline.Define("decompress", decompress{MaxExpansion: codec.DefaultMaxExpansion}).WithRevision(1).Serial().
	WithHelp("Undoes zstd, gzip, xz and bzip2 and opens tar and zip archives, by magic bytes. Plain files pass.")

type decompress struct {
	In           pipeline.In[Bytes]
	Out          pipeline.Out[Bytes]
	Members      []string `yaml:"members" help:"Globs that choose the members of archives. One without a slash matches a file's name in any folder."`
	MaxExpansion int64    `yaml:"max_expansion" min:"1" flow:"nokey" help:"How many times its own size a file may expand to, past the first 256 MiB."`

	spare []byte
}

func (s *decompress) Check(c *pipeline.Check) {
	for _, glob := range s.Members {
		if glob == "" || !doublestar.ValidatePattern(glob) {
			c.Errorf("members", "%q is not a valid glob", glob)
		}
	}
}

func (s *decompress) Plan(_ context.Context, p *pipeline.Plan) error {
	p.PerItem()
	if packed, ok := s.In.Info().(firstFile); ok {
		s.Out.SetInfo(firstFile{packed.name, func(ctx context.Context, use func(codec.File) error) error {
			err := packed.open(ctx, func(f codec.File) error {
				return s.walk(f, nil, func(plain codec.File) error { return cmp.Or(use(plain), errSeenEnough) })
			})
			if errors.Is(err, errSeenEnough) {
				return nil
			}
			return err
		}})
	}
	return nil
}

var errSeenEnough = errors.New("the first file has been seen")

func (s *decompress) Run(ctx context.Context, env *pipeline.Env) error {
	return eachFile(ctx, s.In, func(in *fileReader) error {
		first := in.piece
		if len(s.Members) > 0 || len(first.Data) < codec.HeadSize || codec.Identify(first.Data) != "" {
			leftOut := func(_, _ string) { env.Count("members_left_out", 1) }
			return s.walk(in.file(), leftOut, func(f codec.File) error { return s.send(ctx, first.Part, f) })
		}
		// A plain file's pieces pass without a copy.
		if err := codec.CheckPlain(first.Name, first.Data[:codec.HeadSize]); err != nil {
			return err
		}
		return in.rest(func(piece Bytes) error { return s.Out.Send(ctx, piece) })
	})
}

// walk visits the plain files in file that `members` chooses, of which there must be one.
func (s *decompress) walk(file codec.File, leftOut func(name, reason string), visit func(codec.File) error) error {
	opt := codec.Options{MaxExpansion: s.MaxExpansion, LeftOut: leftOut}
	var others []string
	if len(s.Members) > 0 {
		opt.Keep = func(member string) bool {
			keep := slices.ContainsFunc(s.Members, func(glob string) bool { return matchesMember(glob, member) })
			if !keep && len(others) < 10 {
				others = append(others, member)
			}
			return keep
		}
	}
	sent := false
	err := codec.Walk(file, opt, func(f codec.File) error {
		if opt.Keep != nil && f.Name == file.Name {
			return fmt.Errorf("%s: this is not an archive, so decompress.members has no effect; choose files with fetch.paths", f.Name)
		}
		sent = true
		return visit(f)
	})
	switch {
	case err != nil || sent:
		return err
	case len(others) > 0:
		return fmt.Errorf("%s: no member matches decompress.members (it has %s)", file.Name, suggest.List(others))
	}
	return fmt.Errorf("%s: the archive holds no files", file.Name)
}

func matchesMember(glob, member string) bool {
	if !strings.Contains(glob, "/") {
		member = path.Base(member)
	}
	return doublestar.MatchUnvalidated(strings.TrimPrefix(glob, "./"), member)
}

func (s *decompress) send(ctx context.Context, part int, f codec.File) error {
	for last := false; !last; {
		if s.spare == nil {
			s.spare = make([]byte, chunkBytes)
		}
		n := 0
		for n < len(s.spare) && !last {
			more, err := f.Data.Read(s.spare[n:])
			if n, last = n+more, err == io.EOF; err != nil && !last {
				return err
			}
		}
		data := s.spare[:n]
		if n < len(s.spare)/2 {
			data = bytes.Clone(data) // An archive of small files would otherwise cost a whole chunk each.
		} else {
			s.spare = nil
		}
		if err := s.Out.Send(ctx, Bytes{Part: part, Name: f.Name, Path: f.Path, Data: data, Last: last}); err != nil {
			return err
		}
	}
	return nil
}
