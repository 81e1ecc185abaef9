"""The limits on input, which docs/limits.md lists. Each lies above what users really bring."""

MAX_SIDE = 1 << 22
MAX_PIXELS = 10**12  # 50 km square at 0.05 m; even empty blocks take time and memory
MAX_UPSAMPLING = 16
MAX_WINDOW = 4096

MAX_FEATURE_VERTICES = 10_000_000
MAX_LAYER_VERTICES = 250_000_000
MAX_CLASSES = 64
MAX_CELLS = 1_000_000

MAX_ARCHIVE_MEMBERS = 100_000
MAX_ARCHIVE_BYTES = 8 << 30
# Weights hardly compress, so a large model that shrank more than this is a bomb.
MAX_MODEL_RATIO = 200
MAX_DEFINITION_BYTES = 64 << 20

MAX_PREVIEW_IMAGES = 9
MAX_SHEET_ROWS = 1_048_575
