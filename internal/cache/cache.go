// Package cache keeps folders of Arrow shards under keys: finding, building, reusing parts,
// verifying and removing them. It knows columns and counts, not what they mean.
package cache

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/flow/flow/formats/shards"
	"github.com/flow/flow/internal/sealed"
	"github.com/flow/flow/pipeline"
)

const (
	// Format is the version of the folder's layout.
	Format = 1
	// TokenizerDir is the folder in a cache that holds the tokenizer.
	TokenizerDir = "tokenizer"

	manifestName = "flow.json"
	// suspectName marks a cache in which damage was seen, so that the next run checks all of it.
	suspectName = ".flow-suspect"
)

// ErrNoCache is the error of opening a folder with no manifest.
var ErrNoCache = errors.New("not a flow cache")

// Manifest describes a finished cache. Nothing in it depends on where the folder is.
type Manifest struct {
	Key string `json:"key"`
	// Stage and Items are the stage that wrote it, and what it holds: files, documents or rows.
	Stage string          `json:"stage"`
	Items string          `json:"items"`
	Info  json.RawMessage `json:"info"`
	// Tokenizer is the fingerprint of the one in TokenizerDir, if there is one.
	Tokenizer string           `json:"tokenizer,omitempty"`
	Columns   []shards.Column  `json:"columns"`
	Lineage   pipeline.Lineage `json:"lineage"`
	// SourceRows has the number of rows that came from each part of the lineage.
	SourceRows []int `json:"source_rows"`
	// Parts has one entry for each part of the lineage if that is ByPart, and else one in all.
	Parts []Part `json:"parts"`
}

// Part is a run of shards that is built and reused as a whole.
type Part struct {
	Key    string  `json:"key"`
	Shards []Shard `json:"shards"`
	// Unfinished is set only in the ledger of a build.
	Unfinished bool `json:"unfinished,omitempty"`
}

// Shard is one Arrow file.
type Shard struct {
	File     string         `json:"file"`
	Bytes    int64          `json:"bytes"`
	Checksum string         `json:"xxh3"`
	Counts   Counts         `json:"counts"`
	Blocks   []shards.Block `json:"blocks"`
}

// Counts sums up some rows. Length is in tokens, or in bytes before tokenizing. Pieces counts the
// documents, or their pieces, in the rows.
type Counts struct {
	Rows     int   `json:"rows"`
	Pieces   int   `json:"pieces"`
	Length   int64 `json:"length"`
	Shortest int   `json:"shortest"`
	Longest  int   `json:"longest"`
	// Targets counts the tokens under a loss mask, if there is one.
	Targets int64 `json:"targets,omitempty"`
}

// Add takes in the counts of more rows.
func (c *Counts) Add(more Counts) {
	if c.Rows == 0 {
		*c = more
	} else if more.Rows > 0 {
		*c = Counts{
			c.Rows + more.Rows, c.Pieces + more.Pieces, c.Length + more.Length,
			min(c.Shortest, more.Shortest), max(c.Longest, more.Longest), c.Targets + more.Targets,
		}
	}
}

func (p Part) counts() (c Counts) {
	for _, s := range p.Shards {
		c.Add(s.Counts)
	}
	return c
}

// Cache is a finished cache on disk.
type Cache struct {
	Manifest
	Dir string

	reader *shards.Reader
}

func hex(sum uint64) string { return fmt.Sprintf("%016x", sum) }

// Open reads a cache's manifest. It does not look at the shards.
func Open(dir string) (*Cache, error) {
	c := &Cache{Dir: dir}
	err := sealed.Read(filepath.Join(dir, manifestName), Format, &c.Manifest)
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, fmt.Errorf("%s is %w", dir, ErrNoCache)
	} else if err != nil {
		return nil, err
	}
	if !c.consistent() {
		return nil, fmt.Errorf("%s is %w: its counts disagree", filepath.Join(dir, manifestName), sealed.ErrDamaged)
	}
	for _, s := range c.Shards() {
		if s.File != filepath.Base(s.File) {
			return nil, fmt.Errorf("%s is %w: it names the file %q outside itself", dir, shards.ErrDamaged, s.File)
		}
	}
	c.reader, err = shards.NewReader(c.Columns)
	return c, err
}

func (m *Manifest) consistent() bool {
	var sources, blocks int
	for _, rows := range m.SourceRows {
		sources += rows
	}
	for _, s := range m.Shards() {
		for _, b := range s.Blocks {
			blocks += b.Rows
		}
	}
	return sources == blocks && blocks == m.Counts().Rows
}

// Shards lists the shards in the order of their rows.
func (m *Manifest) Shards() (all []Shard) {
	for _, p := range m.Parts {
		all = append(all, p.Shards...)
	}
	return all
}

// Counts sums up all rows.
func (m *Manifest) Counts() (c Counts) {
	for _, p := range m.Parts {
		c.Add(p.counts())
	}
	return c
}

// Bytes returns the size of the shards.
func (m *Manifest) Bytes() (n int64) {
	for _, s := range m.Shards() {
		n += s.Bytes
	}
	return n
}

// Block is a record batch and its place among all rows.
type Block struct {
	shards.Block
	File     string
	FirstRow int
}

// Blocks lists the record batches in the order of their rows.
func (m *Manifest) Blocks() (all []Block) {
	row := 0
	for _, s := range m.Shards() {
		for _, b := range s.Blocks {
			all = append(all, Block{b, s.File, row})
			row += b.Rows
		}
	}
	return all
}

// Read returns one record batch, verified.
func (c *Cache) Read(b Block) ([]shards.Values, error) {
	path := filepath.Join(c.Dir, b.File)
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("the cache was removed or replaced while in use (%w); run the command again", err)
	}
	defer f.Close()
	values, err := c.reader.Read(f, b.Block)
	if errors.Is(err, shards.ErrDamaged) {
		err = fmt.Errorf("%s is %w; %s", path, err, c.suspect())
	}
	return values, err
}

// suspect marks the cache as damaged, and returns the fix.
func (c *Cache) suspect() string {
	if os.WriteFile(filepath.Join(c.Dir, suspectName), nil, 0o666) != nil {
		return "restore the folder, or rebuild the cache in another"
	}
	return "run the graph that built it again, which rebuilds what is damaged"
}

// Present checks quickly that every shard is there at its full size. Once damage has been seen, it
// reads them all.
func (c *Cache) Present() error {
	if _, err := os.Stat(filepath.Join(c.Dir, suspectName)); err == nil {
		return c.verify()
	}
	for _, s := range c.Shards() {
		path := filepath.Join(c.Dir, s.File)
		if stat, err := os.Stat(path); err != nil {
			return err
		} else if stat.Size() != s.Bytes {
			return fmt.Errorf("%s is %w: it has %d bytes, not %d", path, shards.ErrDamaged, stat.Size(), s.Bytes)
		}
	}
	return nil
}

// Verify reads every shard and reports each that is damaged.
func (c *Cache) Verify() error {
	if err := c.verify(); err != nil {
		return fmt.Errorf("%w; %s", err, c.suspect())
	}
	return nil
}

func (c *Cache) verify() error {
	var errs []error
	for _, s := range c.Shards() {
		errs = append(errs, s.verify(c.Dir))
	}
	err := errors.Join(errs...)
	if err == nil {
		_ = os.Remove(filepath.Join(c.Dir, suspectName))
	}
	return err
}

func (s Shard) verify(dir string) error {
	path := filepath.Join(dir, s.File)
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	hash := xxh3.New()
	if _, err := io.CopyBuffer(hash, struct{ io.Reader }{f}, make([]byte, min(max(s.Bytes, 1), 256<<10))); err != nil {
		return err
	}
	if hex(hash.Sum64()) != s.Checksum {
		return fmt.Errorf("%s is %w: it fails its checksum", path, shards.ErrDamaged)
	}
	return nil
}

// Touch records a use, for `flow cache gc`. A read-only cache is simply not marked.
func (c *Cache) Touch() {
	now := time.Now()
	_ = os.Chtimes(filepath.Join(c.Dir, manifestName), now, now)
}

// LastUsed returns the time of the last build or Touch.
func (c *Cache) LastUsed() time.Time {
	stat, err := os.Stat(filepath.Join(c.Dir, manifestName))
	if err != nil {
		return time.Time{}
	}
	return stat.ModTime()
}
