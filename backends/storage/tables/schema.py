"""The metadata that every table joins, and the marks for what was added after format 4.

The migrations create tables, columns and indexes from these marks. So give anything new the mark of the next format,
and never change what a released format has: migrate it by hand in `migrations/versions/`.
"""

from sqlalchemy import MetaData

metadata = MetaData()

SINCE_5, SINCE_6 = {"since": 5}, {"since": 6}
