"""Exit statuses of commands that ran to completion and whose result a script must be able to test."""

EXIT_STATUS = "exit_status"
"""The key in a command's scores. Without it the status is 0."""
FAILED, UNDECIDED = 3, 4
