"""Runs a command in the test's process, and reads what it wrote."""

import csv
import re

from bayesqa import cli


def run_command(*arguments):
    """The process's exit status."""
    return cli.main(list(map(str, arguments)))


def read_rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


def read_output_text(directory):
    """All files in lower case, without embedded images, whose base64 can spell anything."""
    text = "".join(path.read_bytes().decode(errors="replace") for path in directory.iterdir())
    return re.sub(r"base64,[^\"]+", "", text).casefold()
