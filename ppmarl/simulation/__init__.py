"""Tasks as training sees them: spaces, simulators, adapters and workers."""
