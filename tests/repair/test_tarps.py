"""Tarps, in cases worked by hand. A house is 10 m square."""

from pathlib import Path

import pytest

from tests.made import cli, cli_json
from tests.repair.test_assess import ASSESS, has
from tests.village import HOUSE, assessed, flight, houses, layer

STREET = [(1 + 12 * place, 10, 11 + 12 * place, 20) for place in range(5)]


def test_a_tarp_needs_nothing_and_is_no_cover_lost():
    flight(decking=[], hole=[], tarp=[(10, 10, 20, 18)])
    houses(HOUSE)
    (row,) = assessed()
    assert has(row, state="tarped", tarp_m2=80, damage_pct=0, priority=1)
    assert has(row, sheeting_m2=0, plywood_panels=0, temporary_repair=0)


@pytest.mark.parametrize(
    ("decking", "state", "sheeting"), [(1, "tarped", 1.1), (3, "minor", 3.3), (20, "moderate", 22)]
)
def test_open_damage_beside_a_tarp_counts_alone(decking, state, sheeting):
    flight(decking=[(10, 10, 20, 10 + decking / 10)], tarp=[(10, 14, 20, 20)])
    houses(HOUSE)
    assert has(assessed()[0], state=state, tarp_m2=60, damage_pct=decking, sheeting_m2=sheeting)


def test_ground_that_is_mapped_as_both_is_open():
    flight(hole=[(12, 12, 13, 13)], tarp=[(11, 11, 15, 15)])
    houses(HOUSE)
    assert has(assessed()[0], state="minor", hole_m2=1, tarp_m2=15)


def test_a_speck_of_tarp_sets_no_state():
    flight(tarp=[(12, 12, 12.2, 12.2)])
    houses(HOUSE)
    assert has(assessed()[0], state="none detected", tarp_m2=0.04, priority=None)


def test_tarped_roofs_rank_after_open_damage_and_are_totalled_apart():
    flight(
        tarp=[(1, 10, 11, 20), (38, 11, 40, 13), (2, 24, 4, 26)],
        decking=[(14, 11, 17, 12)],
        hole=[(26, 11, 29, 15)],
    )
    houses(*STREET, residents=[1, 2, 4, 8, 16])
    result = cli_json(f"{ASSESS} --grid 1000 --table out.csv")
    rows = layer("buildings")
    assert [row["state"] for row in rows] == [
        "tarped",
        "minor",
        "severe",
        "tarped",
        "none detected",
    ]
    assert [row["priority"] for row in rows] == [3, 2, 1, 4, None]
    assert list(result["states"])[3:6] == ["minor", "tarped", "none detected"]
    assert has(result["totals"], damaged=2, tarp_m2=104, sheeting_m2=16.5, people_affected=6)
    assert has(layer("zones")[0], tarped=2, damaged=2, tarp_m2=104)
    assert [(row["class"], row["area_m2"]) for row in layer("unassigned_damage")] == [("tarp", 4)]
    styles = {row["f_table_name"]: row["styleQML"] for row in layer("layer_styles")}
    assert 'value="tarped"' in styles["buildings"] and "20,80,255" in styles["buildings"]
    cli("report damage.gpkg --buildings out.gpkg -o report")
    page = Path("report/index.html").read_text()
    assert "more under a tarp</dt><dd>2<" in page and "<b>2</b> tarped" in page


def test_a_map_with_no_tarp_class_has_no_such_state():
    flight(decking=[(10, 10, 20, 11)])
    houses(HOUSE)
    assert "tarped" not in cli_json(ASSESS)["states"]
