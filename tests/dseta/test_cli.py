from tests.support.processes import imported_by


def test_help_imports_no_heavy_library():
    modules = imported_by("--help")
    assert "typer" in modules
    assert not {"numpy", "polars", "pydantic", "torch"} & modules
