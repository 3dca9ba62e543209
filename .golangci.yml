version: "2"
run:
  build-tags: [reference]
linters:
  default: standard
  enable: [errorlint, misspell, nolintlint, unconvert, wastedassign]
  settings:
    errcheck:
      # These only clean up. A file that was written is closed by internal/atomicfile, which checks.
      exclude-functions: [os.Remove, os.RemoveAll]
  exclusions:
    rules:
      - linters: [errcheck]
        source: 'defer .*\.Close\(\)'
      # A bare io.EOF is the end of the data. A wrapped one is a file cut short, and must not match.
      - linters: [errorlint]
        source: '[!=]= io\.(EOF|ErrUnexpectedEOF)'
      # These tests misspell keys on purpose.
      - linters: [misspell]
        path: pipeline/graph_test\.go
formatters:
  enable: [gofmt]
