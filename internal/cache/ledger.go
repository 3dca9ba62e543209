package cache

import (
	"bytes"
	"os"
	"path/filepath"
	"time"

	"github.com/flow/flow/internal/dirlock"
	"github.com/flow/flow/internal/sealed"
)

// ledgerName is the file in a build's folder that has the builder's host on its first line, and then
// a line for each finished shard or part. It is never synced: a torn line fails its checksum, and so
// does a shard that a power cut lost.
const ledgerName = ".flow-build"

// ledgerLine adds shards to a part, and says whether more are to come.
type ledgerLine = Part

func createLedger(dir string) (*os.File, error) {
	f, err := os.Create(filepath.Join(dir, ledgerName))
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname()
	_, err = f.WriteString(host + "\n")
	return f, err
}

func (b *Builder) record(line ledgerLine) error {
	data, err := sealed.Marshal(Format, line)
	if err == nil {
		_, err = b.ledger.Write(data)
	}
	return err
}

func readLedger(dir string) (parts []Part) {
	data, _ := os.ReadFile(filepath.Join(dir, ledgerName))
	_, data, _ = bytes.Cut(data, []byte("\n"))
	index := map[string]int{}
	for text := range bytes.Lines(data) {
		var line ledgerLine
		if sealed.Unmarshal(ledgerName, text, Format, &line) != nil {
			break
		}
		if i, known := index[line.Key]; known {
			parts[i].Shards, parts[i].Unfinished = append(parts[i].Shards, line.Shards...), line.Unfinished
		} else {
			index[line.Key], parts = len(parts), append(parts, line)
		}
	}
	return parts
}

// abandoned reports whether no process is writing the temporary folder. A lock proves that only on
// the builder's own host, so a folder from elsewhere must also have been quiet for a day.
func abandoned(dir string) bool {
	unlock, err := dirlock.Try(dir)
	if err != nil {
		return false
	}
	defer unlock()
	here, _ := os.Hostname()
	if data, _ := os.ReadFile(filepath.Join(dir, ledgerName)); bytes.HasPrefix(data, []byte(here+"\n")) {
		return true
	}
	stat, err := os.Stat(dir)
	return err == nil && time.Since(stat.ModTime()) > 24*time.Hour
}
