# docs/install.md has the command, and says what it builds.
version: 2
project_name: silo

builds:
  - main: ./cmd/silo
    env: [CGO_ENABLED=0]
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.release=v{{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - formats: [tar.gz]
    wrap_in_directory: true
    files:
      - LICENSE
      - README.md
      - docs/*.md
      - src: packaging/*
        strip_parent: true

checksum:
  name_template: checksums.txt

release:
  draft: true
  github: {owner: silo, name: silo}
