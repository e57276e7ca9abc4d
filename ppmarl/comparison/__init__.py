"""Whether training together pays, and for whom."""
