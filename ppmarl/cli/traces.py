"""`ppmarl traces`."""

import typer

app = typer.Typer()
