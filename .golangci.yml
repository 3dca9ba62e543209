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
formatters:
  enable: [gofmt]
