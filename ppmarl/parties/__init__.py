"""Agent, coordinator and world: state machines that take bytes in and give bytes out."""
