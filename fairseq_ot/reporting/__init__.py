"""Numbers in, tables and plots out.

This file imports nothing, so that printing a table does not wait for matplotlib. The public names
are `results.Results` and `report.write_report`.
"""

__all__: list[str] = []
