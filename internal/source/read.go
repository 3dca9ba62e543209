package source

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/zeebo/xxh3"
)

// Path returns a local file with the listed content, downloading it if need be. progress may be nil.
func (f *File) Path(ctx context.Context, progress func(done, total int64)) (string, error) {
	if f.local != nil {
		return f.local.abs, nil
	}
	return f.remote.fetch(ctx, progress)
}

// Read passes the file at path, which Path returned, to use: in order, in pieces of at most size
// bytes that use may keep. The last piece is marked and may be empty; it is held back, and Read
// fails, if the bytes are not those that were listed.
func (f *File) Read(path string, size int, use func(data []byte, last bool) error) error {
	file, err := os.Open(path)
	if os.IsNotExist(err) {
		return fmt.Errorf("%s was removed after it was listed", f.Name)
	} else if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if info.Size() != f.Size && f.local != nil {
		return changed(f.Name)
	} else if info.Size() != f.Size && f.Size > 0 {
		return fmt.Errorf("the download of %s is damaged; delete %s", f.Name, path)
	}
	// Hashing again costs little, and unlike a stamp it misses no edit and minds no touch.
	sum := xxh3.New()
	for left := info.Size(); ; {
		data := make([]byte, min(int64(size), left))
		if _, err := io.ReadFull(file, data); err == io.EOF || err == io.ErrUnexpectedEOF {
			return changed(f.Name)
		} else if err != nil {
			return err
		}
		left -= int64(len(data))
		if f.local != nil {
			_, _ = sum.Write(data)
			if left == 0 && sum128(sum) != f.local.XXH3 {
				return changed(f.Name)
			}
		}
		if err := use(data, left == 0); err != nil || left == 0 {
			return err
		}
	}
}

func changed(name string) error {
	return fmt.Errorf("%s changed while flow was reading it; run again once nothing writes to it", name)
}
