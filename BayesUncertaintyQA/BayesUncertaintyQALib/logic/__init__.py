"""Results as MRML nodes, and back. No Qt, so it also runs on the slicer-core wheel."""
