"""Reading and writing files as people save them.

- `workspace_files.py` has the operations behind the agents' file tools, confined by `paths.py`.
- `tables.py` is the one reader of CSV files and workbooks. `table_database.py` hands its tables to programs, and
  `table_notes.py` describes them to the model.
- `task_file.py` reads the files of tasks that `batch` and `eval` take, with `tables.py` or `json_records.py`.
- `documents.py` converts PDFs, Office files, recordings and pictures, for agents and for `read_text`.
"""
