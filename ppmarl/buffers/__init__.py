"""An agent's own experience."""
