"""One party a process, on gRPC streams with mutual TLS. docs/federation.md is the manual."""
