"""The Delta and Hudi tables among the fixtures, and the figures that they must give."""

import json
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from interop.harness.environment import fixtures_folder
from interop.harness.served import Served
from interop.harness.values import quoted


def tables(*formats: str, is_quick: Callable[[str], bool] = lambda _: True) -> list[Any]:
    """A parameter for each table. `is_quick` picks those of `--quick` by their paths."""
    folder = fixtures_folder()
    if folder is None:
        return [pytest.param(None, id="all")]
    return [
        pytest.param(table, id=table["path"], marks=() if is_quick(table["path"]) else pytest.mark.full)
        for table in json.loads((folder / "fixtures/expected.json").read_text())
        if table["format"] in formats
    ]


def unpack(fixtures: Path, folder: Path) -> Path:
    with tarfile.open(fixtures / "fixtures/tables.tar.gz") as archive:
        archive.extractall(folder, [one for one in archive if "iceberg/" not in one.name], filter="data")
    return folder


def assert_figures(server: Served, source: str, table: dict[str, Any]) -> None:
    expected = {"count(*)": table["rows"]}
    for column, figures in table["columns"].items():
        for figure, value in figures.items():
            expected[f"{'count' if figure == 'non_null' else figure}({quoted(column)})"] = value
    [row] = server.query(f"SELECT {', '.join(expected)} FROM {source}")
    found = dict(zip(expected, row, strict=True))
    assert found == expected, f"{source} gave {found}, not {expected}"
