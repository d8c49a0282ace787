"""What outside programs can rely on, as data. formats/released/surface.json is the release's."""

import inspect
import io
import json
from contextlib import redirect_stdout
from enum import EnumType
from typing import Annotated, Literal, get_args, get_origin

import typer.main
from feature_files import QUICK, clam_cohort
from support import read_csv, slide_pixels, ufcmil, ufcmil_train, write_tiff

import napari_ufcmil
from napari_ufcmil import cli
from ufcmil_train import cli as train_cli


def options():
    """Each argument and option of each command: its spellings and values, and its default."""
    found = {}
    for program, app in (("ufcmil", cli.app), ("ufcmil-train", train_cli.app)):
        functions = {each.callback.__name__: each.callback for each in app.registered_commands}
        for name, command in typer.main.get_command(app).commands.items():
            declared = inspect.signature(functions[name]).parameters
            for each in command.params:
                values = _values(declared[each.name].annotation)
                found[f"{program} {name} {each.opts[0]}"] = {
                    "takes": [*each.opts, *each.secondary_opts, *values],
                    "required": each.required,
                    "default": str(each.default or ""),
                }
    return found


def python_names():
    """Each public name and member, with its arguments. Results and slides are made by calls."""
    named = {name: getattr(napari_ufcmil, name) for name in napari_ufcmil.__all__}
    members = {
        f"{name}.{member}": value
        for name, owner in named.items()
        if inspect.isclass(owner)
        for member, value in vars(owner).items()
        if member[0] != "_" or member in ("__enter__", "__exit__")
    }
    return {
        name: _arguments(value) if inspect.isfunction(value) or name == "Model" else []
        for name, value in (named | members).items()
    }


def columns(folder):
    """The columns or keys of everything that the training commands and `info` write."""
    cohort, slide = clam_cohort(folder), write_tiff(folder / "a.tiff", slide_pixels())
    assert ufcmil_train("run", *cohort, *QUICK, "--folds", 2, "--out", folder / "run") == 0
    some = ["--models", "mean,max", "--folds", 2, "--out", folder / "compare"]
    assert ufcmil_train("compare", *cohort, *QUICK, *some) == 0
    tables = [*folder.glob("*/splits.csv"), *folder.glob("*/tables/*.csv")]
    return {path.relative_to(folder).as_posix(): list(read_csv(path)[0]) for path in tables} | {
        "run/metrics.json": _keys(json.loads((folder / "run/metrics.json").read_text("utf-8"))),
        "check --json": _printed_keys(ufcmil_train, "check", *cohort),
        "info --json": _printed_keys(ufcmil, "info", slide),
    }


def _values(annotation):
    """The choices or the types that an option takes, and "several" if it can be repeated."""
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _values(inner[0])
    if origin is Literal or isinstance(annotation, EnumType):
        return list(map(str, inner or annotation))
    if origin:
        return ["several"] * (origin is list) + [v for each in inner for v in _values(each)]
    return [] if annotation is type(None) else [annotation.__name__]


def _arguments(function):
    parameters = inspect.signature(function).parameters.values()
    return [f"{each.kind.name} {each.replace(annotation=each.empty)}" for each in parameters]


def _keys(content, above=""):
    if not isinstance(content, dict):
        return []
    return [k for key in content for k in (above + key, *_keys(content[key], f"{above}{key}."))]


def _printed_keys(program, *arguments):
    with redirect_stdout(io.StringIO()) as printed:
        assert program(*arguments, "--json") == 0
    return _keys(json.loads(printed.getvalue()))
