"""One party a process, on gRPC streams with mutual TLS. docs/federation.md is the manual."""

import os

# A simulator's workers are forks that never use a link, and gRPC would log a line for each.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
