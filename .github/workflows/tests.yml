name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  lint:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install torch --index-url https://download.pytorch.org/whl/cpu
      - run: pip install --editable ".[test,lint]"
      - run: ruff check . && ruff format --check . && mypy && lint-imports

  engine:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: windows-latest, python: "3.12", versions: torch }
          - { os: macos-latest, python: "3.12", versions: torch }
          - { os: ubuntu-24.04, python: "3.10", versions: torch==2.2.2 numpy==1.26.4 scipy==1.13.1 pydicom==2.4.4 }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: pip install ${{ matrix.versions }} --editable ".[test]"
      - run: python Testing/run.py

  slicer:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        slicer: ["5.10.0", "5.12.3"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install Slicer's system libraries and the DICOM validators
        run: |
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends xvfb xauth dicom3tools plastimatch \
            libasound2t64 libgl1-mesa-dri libglu1-mesa libnss3 libpulse-mainloop-glib0 qt5dxcb-plugin libsm6
      - name: Download the official Slicer
        run: |
          mkdir "$RUNNER_TEMP/slicer"
          curl --fail --location --retry 3 --output "$RUNNER_TEMP/slicer.tar.gz" \
            "https://download.slicer.org/download?os=linux&version=${{ matrix.slicer }}"
          tar --extract --file "$RUNNER_TEMP/slicer.tar.gz" --strip-components 1 --directory "$RUNNER_TEMP/slicer"
          echo "SLICER_EXECUTABLE=$RUNNER_TEMP/slicer/Slicer" >> "$GITHUB_ENV"
      - name: Install the packages, in Slicer and beside it
        run: |
          for python in python "$RUNNER_TEMP/slicer/bin/PythonSlicer"; do
            "$python" -m pip install torch --index-url https://download.pytorch.org/whl/cpu
            "$python" -m pip install jinja2 matplotlib pillow safetensors tqdm
          done
          pip install --editable ".[test]"
      - run: python Testing/run.py
