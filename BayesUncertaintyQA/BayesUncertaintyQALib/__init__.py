"""The Slicer front end: `logic` turns results into MRML nodes, and `widgets` shows them."""
