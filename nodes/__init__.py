"""The graph's nodes, one to a file. `graph/wiring.py` joins them, and `wrapper.py` surrounds each one."""
