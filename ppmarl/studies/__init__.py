"""Two studies of Byzantine agents: `gossip` and `committee`."""
