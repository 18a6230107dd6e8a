"""The profile of a skill that reads files: what its tested runs read and made."""

from pydantic import BaseModel


class Profile(BaseModel, frozen=True):
    """What a skill's files and results have been like. A run that falls well outside it is not trusted."""

    column_names: dict[str, tuple[str, ...]] = {}
    """Other names of the columns that the code reads, from `--column`."""
