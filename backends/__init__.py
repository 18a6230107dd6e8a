"""All that touches the outside: models, embeddings, the search index, sandboxes, files, the web and storage."""
