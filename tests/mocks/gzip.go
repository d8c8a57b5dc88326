// Packs stdin with Go's own gzip writer, as `docker push` does, at the level given.
package main

import (
	"compress/gzip"
	"io"
	"os"
	"strconv"
)

func main() {
	level, _ := strconv.Atoi(os.Args[1])
	writer, _ := gzip.NewWriterLevel(os.Stdout, level)
	if _, err := io.Copy(writer, os.Stdin); err != nil || writer.Close() != nil {
		os.Exit(1)
	}
}
