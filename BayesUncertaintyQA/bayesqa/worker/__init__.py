"""A process that holds the model for a front end, which then neither imports torch nor waits for it."""
