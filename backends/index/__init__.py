"""Search by meaning. The passages are rows in SQL, and Chroma holds nothing that cannot be made again from them."""
