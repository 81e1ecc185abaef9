"""Results as JSON for programs, or as a few lines for people."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

Result = Mapping[str, Any]


def print_result(command: str, result: Any, as_json: bool, quiet: bool) -> None:
    fields = result if isinstance(result, dict) else asdict(result)
    if as_json:
        print(json.dumps(fields, indent=1))
    elif not quiet or command in ("evaluate", "info") or "free_bytes" in fields:
        for line in SUMMARIES[command](fields):
            print(line)


def _cell(value: Any) -> str:
    return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)


def table_lines(rows: Sequence[Result]) -> Iterator[str]:
    lines = [list(rows[0]), *([_cell(value) for value in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligns = [str.ljust if isinstance(value, str) else str.rjust for value in rows[0].values()]
    for line in lines:
        yield "  ".join(
            align(text, width) for text, width, align in zip(line, widths, aligns, strict=True)
        )


def _images(result: Result) -> Iterator[str]:
    for image in result["images"]:
        yield f"{image['image']}: {image['status']} {image['output'] or ''}".rstrip()


def _predict(result: Result) -> Iterator[str]:
    if "free_bytes" not in result:
        yield from _images(result)
        return
    seconds = result["seconds"]
    time = (
        f"{seconds:.0f} s"
        if seconds < 120
        else f"{seconds / 60:.0f} min"
        if seconds < 7200
        else f"{seconds / 3600:.1f} h"
    )
    area = "unknown" if result["area_m2"] is None else f"{result['area_m2'] / 1e6:.4g} km2"
    yield f"area: {area} ({result['megapixels']:.4g} Mpx)"
    yield (
        f"disk: about {result['disk_bytes'] / 1e6:,.1f} MB, "
        f"with {result['free_bytes'] / 1e6:,.0f} MB free"
    )
    yield f"time: about {time} ({result['runtime']})"


def _tile(result: Result) -> Iterator[str]:
    yield from (f"{image['image']}: {image['status']}" for image in result["images"])
    objects = ", ".join(f"{count} {name}" for name, count in result["objects"].items())
    yield (
        f"{result['output']}: "
        f"{result['tiles']} tiles at {result['resolution']:g} {result['units']}, "
        f"{result['background_tiles']} of them background; {objects or 'no objects'}"
    )


def _import(result: Result) -> Iterator[str]:
    states = Counter(image["status"] for image in result["images"])
    objects = ", ".join(f"{count} {name}" for name, count in result["objects"].items())
    images = ", ".join(f"{count} images {status}" for status, count in states.items())
    yield f"{result['output']}: {images}; {objects or 'no objects'}"


def _train(result: Result) -> Iterator[str]:
    scores = ", ".join(f"{name} {_cell(f1)}" for name, f1 in result["val_f1"].items())
    yield (
        f"{result['output']}: {result['status']}, "
        f"from epoch {result['best_epoch']} of {result['epochs']}"
    )
    yield f"validation F1: {scores}"
    for key in ("thresholds", "min_areas", "min_confidences"):
        if tuned := ", ".join(f"{name} {value:g}" for name, value in result[key].items()):
            yield f"{key.replace('min_', 'least ')}: {tuned}"
    yield f"history: {result['history']}, {result['plot']}"


def _vectorize(result: Result) -> Iterator[str]:
    yield f"{result['output']}: {result['status']}, in {result['crs']}"
    for name, count in result["polygons"].items():
        area = result["area_m2"][name]
        yield f"{name}: {count} polygons" + ("" if area is None else f", {area:,.1f} m2")


def _evaluate(result: Result) -> Iterator[str]:
    yield from table_lines(result["rows"]) if result["rows"] else ["Neither side has a polygon."]
    names, pixels = result["confusion"].values()
    if len(names) > 2:
        yield ""
        yield from table_lines(
            [
                {"true \\ predicted": name} | dict(zip(names, row, strict=True))
                for name, row in zip(names, pixels, strict=True)
            ]
        )
    if score := result["xview2"]:
        levels = ", ".join(f"{name} {f1:.3f}" for name, f1 in score["level_f1"].items())
        yield f"\nxView2 {score['score']:.3f}: buildings {score['building_f1']:.3f}, {levels}"


def _study(result: Result) -> Iterator[str]:
    hidden = ("class", "precision", "recall", "accuracy")
    means = [row for row in result["rows"] if row["class"] == "mean"]
    shown = [
        key for key in means[0] if key not in hidden and any(row[key] is not None for row in means)
    ]
    yield from table_lines([{key: row[key] for key in shown} for row in means])
    yield f"results: {result['table']}, {result['plot']}"


def _assess(result: Result) -> Iterator[str]:
    yield f"{', '.join(dict.fromkeys([result['output'], *result['tables']]))}: {result['status']}"
    for figures in (result["states"], result["totals"]):
        yield ", ".join(f"{name} {round(value, 1):,}" for name, value in figures.items())
    yield f"damage polygons on no building: {result['unassigned']:,}"


def _run(result: Result) -> Iterator[str]:
    yield from _images(result)
    yield from _vectorize(result["damage"]) if result["damage"] else ()
    yield from _evaluate(result["accuracy"]) if result["accuracy"] else ()
    yield from _assess(result["assessment"]) if result["assessment"] else ()
    yield from [f"report: {result['report']}"] if result["report"] else ()


def _facts(result: Result, indent: str = "") -> Iterator[str]:
    for name, value in result.items():
        if name == "problems" and not indent:
            yield from (f"problem: {text}" for text in value) if value else ["problems: none found"]
        elif isinstance(value, dict) and value:
            yield f"{indent}{name}:"
            yield from _facts(value, indent + "  ")
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            yield f"{indent}{name}:"
            for first, *rest in (_facts(item, indent + "  ") for item in value):
                yield from (f"{indent}- {first.lstrip()}", *rest)
        elif value not in (None, {}, []) and name != "problems":
            text = ", ".join(map(str, value)) if isinstance(value, list) else value
            yield f"{indent}{name}: {text}"


SUMMARIES: dict[str, Any] = {
    "prepare": _images,
    "tile": _tile,
    "train": _train,
    "predict": _predict,
    "vectorize": _vectorize,
    "evaluate": _evaluate,
    "assess": _assess,
    "report": lambda result: [f"report: {result['page']}"],
    "run": _run,
    "preview": lambda result: [result["output"]],
    "info": _facts,
    "study_compare": _study,
    "study_cross": _study,
    "study_transfer": _study,
    "import_arcgis_model": _facts,
    "import_classified_tiles": _tile,
    "export_classified_tiles": _facts,
    "import_xbd": _import,
    "import_rescuenet": _import,
    "import_masks": _import,
    "export_onnx": lambda result: [
        f"{result['output']}: {result['status']}, within {result['difference']:.1g} of the original"
    ],
}
