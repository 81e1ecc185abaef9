"""The accuracy table of a report, and its largest false and missed objects."""

from geodamage.pipeline.evaluate import Accuracy, accuracy_of
from geodamage.pipeline.scoring.tally import Subject, tally
from geodamage.reporting.canvas import Canvas
from geodamage.reporting.content import Mistake

SHOWN = 12


def accuracy_and_mistakes(
    subjects: list[Subject], canvas: Canvas
) -> tuple[Accuracy, list[Mistake]]:
    tallies = [tally(subject, lambda _: None) for subject in subjects]
    mistakes = []
    for side, kind in enumerate(("false", "missed")):
        wrong = [
            (pixels * subject.grid.resolution**2, index, name, key)
            for index, subject in enumerate(subjects)
            for name, pair in tallies[index].sides.items()
            for pixels, key in pair[side].worst(SHOWN)
        ]
        worst = sorted(wrong, reverse=True)[:SHOWN]
        polygons = {
            index: (subjects[index].reference if side else subjects[index].predicted)(
                subjects[index].grid.box
            )
            for index in {index for _, index, _, _ in worst}
        }
        for size, index, name, key in worst:
            grid, image = subjects[index].grid, subjects[index].name
            outline = grid.polygons_to_world(polygons[index][polygons[index].ids == key].geometries)
            mistakes.append(
                Mistake(kind, image, name, size, canvas.place(outline, grid.crs, image)[0])
            )
    return accuracy_of(subjects, tallies, {}, []), mistakes
