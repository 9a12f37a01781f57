"""The project's version. CMakeLists.txt and pyproject.toml read it from this file."""

__version__ = "0.2.0"
