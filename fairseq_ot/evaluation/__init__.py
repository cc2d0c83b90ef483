"""Text in, numbers out: metrics, significance and alignment error.

The commands are the public interface; code within the project imports from the submodules.
"""

__all__: list[str] = []
