"""`python -m evomagentic`."""

from evomagentic.cli.app import main

main()
