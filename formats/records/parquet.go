package records

import (
	"context"
	"fmt"
	"io"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/parquet"
	"github.com/apache/arrow/go/v17/parquet/compress"
	pqfile "github.com/apache/arrow/go/v17/parquet/file"
	"github.com/apache/arrow/go/v17/parquet/pqarrow"
	"github.com/pierrec/lz4/v4"

	"github.com/flow/flow/formats/codec"
)

// maxBatchRows bounds a batch where the sizes in the footer mislead, as with dictionaries.
const maxBatchRows = 1024

func (f *file) openParquet(in codec.File) (source, error) {
	seekable, _, err := in.Seekable()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.name, err)
	}
	c := &columnar{file: f, format: "Parquet", closer: seekable}
	p := &parquetGroups{}
	c.next = p.next
	if err := c.guard(func() error { return unexpected(p.open(seekable, c.choose)) }); err != nil {
		_ = c.Close()
		return nil, err
	}
	return c, nil
}

// unexpected keeps a library's io.EOF from passing for the end of the records.
func unexpected(err error) error {
	if err == io.EOF {
		return io.ErrUnexpectedEOF
	}
	return err
}

// parquetGroups reads the wanted columns a row group at a time, and each of those page by page.
type parquetGroups struct {
	file    *pqfile.Reader
	reader  *pqarrow.FileReader
	leaves  []int
	group   int
	batches pqarrow.RecordReader
	left    int64 // rows of the current group
}

func (p *parquetGroups) open(r parquet.ReaderAtSeeker, choose func([]string) ([]int, error)) (err error) {
	mem := &boundedMemory{}
	props := parquet.NewReaderProperties(mem)
	props.BufferedStreamEnabled, props.BufferSize = true, 256<<10
	if p.file, err = pqfile.NewParquetReader(r, pqfile.WithReadProps(props)); err != nil {
		return err
	}
	// The writer's Arrow schema may name types that this library cannot build from Parquet, such
	// as large lists and string views. Parquet's own schema says enough.
	p.file.MetaData().FileMetaData.KeyValueMetadata = nil
	if p.reader, err = pqarrow.NewFileReader(p.file, pqarrow.ArrowReadProperties{}, mem); err != nil {
		return err
	}
	var names []string
	for _, f := range p.reader.Manifest.Fields {
		names = append(names, f.Field.Name)
	}
	wanted, err := choose(names)
	if len(wanted) == 0 && len(names) > 0 {
		wanted = []int{0} // Every field is optional and absent, but the rows still count.
	}
	for _, i := range wanted {
		p.addLeaves(p.reader.Manifest.Fields[i])
	}
	return err
}

func (p *parquetGroups) addLeaves(f pqarrow.SchemaField) {
	if len(f.Children) == 0 {
		p.leaves = append(p.leaves, f.ColIndex)
	}
	for _, child := range f.Children {
		p.addLeaves(child)
	}
}

func (p *parquetGroups) next() (arrow.Record, error) {
	for p.left <= 0 {
		if p.group == p.file.NumRowGroups() {
			return nil, io.EOF
		}
		if err := p.startGroup(); err != nil {
			return nil, unexpected(err)
		}
	}
	batch, err := p.batches.Read()
	if err != nil {
		return nil, unexpected(err)
	}
	p.left -= batch.NumRows()
	return batch, nil
}

func (p *parquetGroups) startGroup() (err error) {
	group := p.file.RowGroup(p.group)
	p.group++
	if p.batches != nil {
		p.batches.Release()
		p.batches = nil
	}
	if p.left = group.NumRows(); p.left == 0 {
		return nil
	} else if p.left < 0 {
		return fmt.Errorf("a row group of %d rows", p.left)
	}
	var size int64
	for _, leaf := range p.leaves {
		// The library opens the pages on goroutines of its own, where a panic could not be caught,
		// so they are tried here first.
		if _, err := group.GetColumnPageReader(leaf); err != nil {
			return err
		}
		chunk, err := group.MetaData().ColumnChunk(leaf)
		if err != nil {
			return err
		}
		size += chunk.TotalUncompressedSize()
	}
	p.reader.Props.BatchSize = min(1+defaultBlockBytes/max(size/p.left, 1), maxBatchRows)
	p.batches, err = p.reader.GetRecordReader(context.Background(), p.leaves, []int{p.group - 1})
	return err
}

// lz4Raw is the codec that writers call "lz4", which the library lacks. It only decodes.
type lz4Raw struct{ compress.Codec }

func (lz4Raw) Decode(dst, src []byte) []byte {
	n, err := lz4.UncompressBlock(src, dst)
	if err != nil {
		panic(err) // as the library's own codecs do
	}
	return dst[:n]
}

// The library's table of codecs has no lock, so it must be filled before any goroutine starts.
func init() {
	const id = 7 // LZ4_RAW in parquet.thrift
	if _, err := compress.GetCodec(id); err != nil {
		compress.RegisterCodec(id, lz4Raw{})
	}
}
