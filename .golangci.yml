version: "2"
linters:
  default: standard
  enable: [bodyclose, errorlint, misspell, nolintlint, testifylint, unconvert, unparam, usestdlibvars]
  settings:
    errcheck:
      exclude-functions:
        - (*net/http.Server).Close
        - (io.Closer).Close
        - (net.Conn).Close
        - (net.Listener).Close
    nolintlint:
      require-explanation: true
      require-specific: true
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
