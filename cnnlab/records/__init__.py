"""What runs and comparisons keep. The formats are described in docs/run_folder.md."""

from cnnlab.records.in_memory import RunInMemory
from cnnlab.records.run_folder import RunFolder

# Where one run is kept.
type Store = RunFolder | RunInMemory

__all__ = ["RunFolder", "RunInMemory", "Store"]
