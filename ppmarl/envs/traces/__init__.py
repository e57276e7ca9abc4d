"""Vehicle traces: GPS fixes as fleets export them, and gridded counts."""
