"""Sizes past which a file is refused. Each is far above real use."""

MAX_BYTES = 2 * 1024**3
MAX_ROWS = 20_000_000
MAX_COLUMNS = 5_000
MAX_CELLS = 200_000_000
MAX_CELL_CHARACTERS = 20_000_000
MAX_NESTING = 100
