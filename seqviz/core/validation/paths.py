"""Where a value lies in nested data."""

Path = tuple[str | int, ...]
"""The keys and list indexes that lead to a value, such as `("samples", 0, "vision", "fps")`."""


def format_path(path: Path) -> str:
    """Write a path as messages show it, for example `samples[0].vision.fps`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")
