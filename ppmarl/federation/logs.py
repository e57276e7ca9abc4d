"""The form of a party's log lines, for the commands. A program configures `logging` itself."""

import logging
import time


def log_to_stderr(level: int, party: str = "") -> None:
    """Each line has the time in UTC, so that several organisations' logs can be read together."""
    prefix = f"{party}: " if party else ""
    handler = logging.StreamHandler()
    handler.formatter = logging.Formatter(
        f"%(asctime)s.%(msecs)03dZ %(levelname)s {prefix}%(message)s", "%Y-%m-%dT%H:%M:%S"
    )
    handler.formatter.converter = time.gmtime
    logging.basicConfig(handlers=[handler])
    logging.getLogger("ppmarl").setLevel(level)
