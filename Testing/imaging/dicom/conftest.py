import shutil
import subprocess

import pytest

from bayesqa.imaging.read_scan import read_scan
from shapes import create_ct, create_overlapping_contours


@pytest.fixture
def export(tmp_path):
    from bayesqa.demo.export import write_export

    write_export(tmp_path / "export", create_ct(), create_overlapping_contours(3), modality="CT")
    return tmp_path / "export"


@pytest.fixture
def scan(export):
    return read_scan(export / "CT")


@pytest.fixture
def tool():
    def run(name, *arguments):
        if not shutil.which(name):
            pytest.skip(f"{name} is not installed")
        done = subprocess.run([name, *map(str, arguments)], capture_output=True, text=True, errors="replace")
        return done.stdout + done.stderr

    return run


@pytest.fixture
def edit():
    """Change attributes of a DICOM file in place."""
    import pydicom

    def change(path, **attributes):
        dataset = pydicom.dcmread(path)
        dataset.update(attributes)
        dataset.save_as(path)

    return change
