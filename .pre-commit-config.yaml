# The hooks run the tools of the `lint` extra, so their versions are those of `.ci/run`.
default_install_hook_types: [pre-commit, pre-push]
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: system
        types: [python]
      - id: mypy
        name: mypy
        entry: mypy
        language: system
        types: [python]
        pass_filenames: false
        stages: [pre-push]
      - id: lint-imports
        name: import contracts
        entry: lint-imports
        language: system
        types: [python]
        pass_filenames: false
        stages: [pre-push]
