"""All that touches the outside: models, sandboxes, files and storage."""
