package cache

import (
	"bufio"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"

	"github.com/zeebo/xxh3"

	"github.com/flow/flow/formats/shards"
)

var shardName = regexp.MustCompile(`^data-[0-9a-f]{16}-[0-9]{5,}\.arrow$`)

// shardFile is a shard that is being written.
type shardFile struct {
	Shard
	file   *os.File
	buffer *bufio.Writer
	hash   *xxh3.Hasher
	writer *shards.Writer
}

func createShard(path string, columns []shards.Column) (*shardFile, error) {
	// O_EXCL, because a file of this name would be a link to another cache's shard.
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return nil, err
	}
	s := &shardFile{Shard: Shard{File: filepath.Base(path)}, file: f, hash: xxh3.New()}
	s.buffer = bufio.NewWriterSize(io.MultiWriter(f, s.hash), 16<<10)
	s.writer, err = shards.NewWriter(s.buffer, columns)
	return s, err
}

func (s *shardFile) write(values []shards.Values, counts Counts) error {
	block, err := s.writer.Write(counts.Rows, values)
	if err != nil {
		return err
	}
	s.Blocks = append(s.Blocks, block)
	s.Counts.Add(counts)
	s.Bytes = block.Offset + block.Bytes
	return nil
}

// end completes the stream. The file stays open, to be synced.
func (s *shardFile) end() (err error) {
	if err = s.writer.Close(); err == nil {
		err = s.buffer.Flush()
	}
	if err == nil {
		s.Bytes, err = s.file.Seek(0, io.SeekCurrent)
	}
	s.Checksum = hex(s.hash.Sum64())
	return err
}

func (s *shardFile) close() error { return errors.Join(s.file.Sync(), s.file.Close()) }
