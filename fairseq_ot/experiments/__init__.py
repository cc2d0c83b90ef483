"""Recipes and their stages: prepare, train, generate, score, report.

The public interface is `fairseq-ot run`, the recipe keys and the run folder. Nothing here imports
fairseq: the stages start its stock commands.
"""

__all__: list[str] = []
