"""Earlier names for parts of `support.scripted`."""

from support.scripted import calls, one_agent, results_in
from support.scripted import native as by_role

__all__ = ["by_role", "calls", "one_agent", "results_in"]
