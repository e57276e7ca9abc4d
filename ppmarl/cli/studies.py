"""`ppmarl gossip` and `committee`."""

import typer

app = typer.Typer()
