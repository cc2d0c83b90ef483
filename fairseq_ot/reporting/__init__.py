"""Numbers in, tables and plots out."""

__all__: list[str] = []
