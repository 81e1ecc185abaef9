"""Cases worked by hand. A house is 10 m square unless it says otherwise."""

import math

import numpy as np
import pytest
import shapely
from affine import Affine

from tests import made
from tests.made import X, Y, cli, cli_json, refusal
from tests.village import HOUSE, assessed, box, decide, edit, flight, houses, layer

ASSESS = "assess damage.gpkg --buildings houses.gpkg -o out.gpkg"


def has(row, **expected):
    assert {name: row[name] for name in expected} == pytest.approx(expected, abs=0.006)
    return True


@pytest.mark.parametrize("crs", [made.UTM, "EPSG:4326", "EPSG:3857"])
def test_a_hole_in_decking_with_footprints_in_any_crs(crs):
    flight(decking=[(11, 11, 15, 14)], hole=[(12, 12, 14, 13)])
    houses(HOUSE, (30, 10, 40, 20), crs=crs)
    damaged, whole = assessed()
    assert has(damaged, roof_m2=100, observed_pct=100, decking_m2=10, hole_m2=2, damage_pct=12)
    assert has(damaged, state="moderate", sheeting_m2=13.2, plywood_panels=1, temporary_repair=1)
    assert has(damaged, priority=1, image="a", pitch_deg=None)
    assert has(whole, state="none detected", damage_pct=0, priority=None, temporary_repair=0)


@pytest.mark.parametrize(
    ("decking", "hole", "state", "panels", "repairable"),
    [
        (2, 0, "none detected", 0, 1),
        (3, 0, "minor", 0, 1),
        (15, 0, "minor", 0, 1),
        (16, 0, "moderate", 0, 1),
        (50, 0, "moderate", 0, 1),
        (51, 0, "severe", 0, 1),
        (0, 1, "minor", 1, 1),
        (0, 8, "moderate", 3, 1),
        (0, 9, "severe", 4, 1),
        (0, 25, "severe", 10, 1),
        (0, 26, "destroyed", 10, 1),
        (0, 50, "destroyed", 19, 0),
    ],
)
def test_states_at_their_limits(decking, hole, state, panels, repairable):
    flight(decking=[(10, 10, 20, 10 + decking / 10)], hole=[(10, 20 - hole / 10, 20, 20)])
    houses(HOUSE)
    assert has(assessed()[0], state=state, plywood_panels=panels, temporary_repair=repairable)


def test_settings_change_the_rules_and_bad_ones_are_named():
    flight(decking=[(10, 10, 20, 11)], hole=[(12, 12, 14, 13)])
    houses(HOUSE)
    (row,) = assessed("--set waste_pct=50% --set panel-m2=0.5 --set severe_panels=5")
    assert has(row, sheeting_m2=18, plywood_panels=6, state="moderate")
    assert has(assessed("--pitch 0")[0], temporary_repair=0)
    for option, cause in {
        "--set waste=5": "waste_pct",
        "--set waste_pct=0.1": "in percent",
        "--set panel_m2=2,97": "such as 2.5",
        "--set minor_cover_pct=60": "<=",
        "--pitch 90": "75",
        "--where nonsense=1": "does not fit",
        "--class tarp": "decking, hole",
        "--population souls": "No field",
    }.items():
        assert cause in refusal(f"{ASSESS} --overwrite {option}")


def test_specks_are_area_but_no_lost_panel():
    flight(hole=[(11 + x, 11 + y, 11.2 + x, 11.2 + y) for x in range(8) for y in range(5)])
    houses(HOUSE)
    assert has(assessed()[0], hole_m2=1.6, state="none detected", plywood_panels=0, priority=None)


def gable(degrees, shift=0.0, unit=1.0, noise=0.0):
    """Eaves at 4 m, and a hole down to the floor."""
    y, x = (np.mgrid[:600, :600] + 0.5) * 0.05
    roof = 4 + (5 - abs(x - 15)) * math.tan(math.radians(degrees))
    heights = 100 + roof * ((abs(x - 15) < 5) & (abs(y - 15) < 5))
    heights[(x > 11) & (x < 14) & (y > 12) & (y < 15)] = 100.5
    heights += np.random.default_rng(0).normal(0, noise, heights.shape)
    transform = Affine(0.05, 0, X + shift, 0, -0.05, Y)
    crs = made.UTM if unit == 1 else "EPSG:32620+6360"
    return made.write_image("dsm.tif", np.float32([heights / unit]), transform, crs, nodata=-9999)


@pytest.mark.parametrize(
    "slope",
    [
        lambda: "--pitch 30",
        lambda: f"--dsm {gable(30)}",
        lambda: f"--dsm {gable(30, noise=0.03)}",
        lambda: f"--dsm {gable(30, unit=0.3048006)}",
    ],
    ids=["pitch", "dsm", "noisy", "feet"],
)
@pytest.mark.parametrize("footprint", [HOUSE, (11.5, 11, 21.5, 21)], ids=["true", "shifted"])
def test_a_30_degree_roof(slope, footprint):
    flight(hole=[(11, 12, 14, 15)])
    houses(footprint)
    (row,) = assessed(slope())
    assert [row["roof_m2"], row["hole_m2"]] == pytest.approx([115.47, 10.392], rel=0.003)
    assert row["pitch_deg"] == pytest.approx(30, abs=0.4) and row["damage_pct"] == pytest.approx(
        9, abs=0.03
    )


def test_a_dsm_that_misses_or_is_a_picture():
    flight()
    houses(HOUSE, (40, 10, 50, 20))
    assert [row["pitch_deg"] for row in assessed(f"--dsm {gable(0)}")] == [0, None]
    assert "no intact roof" in refusal(f"{ASSESS} --overwrite --dsm {gable(30, shift=500)}")
    assert "picture" in refusal(f"{ASSESS} --dsm {made.write_image('a.tif', made.plain(9, 9))}")


def test_roofs_partly_and_wholly_outside_the_image():
    flight(decking=[(56, 2, 58, 7), (57, 12, 59, 17)])
    houses((55, 0, 65, 10), (57, 10, 67, 20), (70, 0, 80, 10), (58, 20, 68, 30))
    half, mostly, outside, blank = assessed()
    assert has(half, roof_m2=100, observed_pct=50, decking_m2=10, damage_pct=20, state="moderate")
    assert has(mostly, observed_pct=30, decking_m2=10, state="not observed", priority=2)
    assert has(outside, observed_pct=0, state="not observed", decking_m2=None, damage_pct=None)
    assert has(outside, sheeting_m2=None, temporary_repair=None, priority=None, image=None)
    assert has(blank, state="not observed", priority=None)


@pytest.mark.parametrize(
    ("first", "second", "winner"),
    [
        ({"date": "2017-10-02"}, {"date": "2017-10-01", "step": 0.05}, "a"),
        ({"date": "2017-10-01"}, {"date": "2017-10-02", "step": 0.2}, "b"),
        ({}, {"step": 0.05}, "b"),
        ({"date": "2017-10-01", "step": 0.05}, {"date": "2017-10-01"}, "a"),
    ],
)
def test_of_two_flights_the_newest_counts_else_the_finest(first, second, winner):
    flight("a", (0, 0, 46, 30), decking=[(11, 11, 13, 13), (41, 11, 46, 13)], **first)
    flight("b", (6, 0, 60, 30), decking=[(11, 11, 14, 14), (41, 11, 49, 13)], **second)
    houses(HOUSE, (40, 10, 50, 20))
    in_both, across = assessed()
    assert has(in_both, image=winner, observed_pct=100, decking_m2={"a": 4, "b": 9}[winner])
    assert has(across, image={"a": "a, b", "b": "b"}[winner], observed_pct=100, decking_m2=16)


def test_a_flight_that_looked_for_one_class_does_not_clear_a_roof():
    flight("a", (0, 0, 25, 30), decking=[], hole=[], tarp=[])
    flight("b", (25, 0, 60, 30))
    houses(HOUSE, (40, 10, 50, 20))
    assert [row["state"] for row in assessed()] == ["none detected", "not observed"]
    assert {row["state"] for row in assessed("--class decking --class hole")} == {"none detected"}


def test_footprints_shifted_by_a_metre_and_a_half():
    """Two houses share a wall at x = 20, and their footprints at 21.5."""
    flight(decking=[(10, 11, 14, 13), (20, 15, 25, 17)])
    houses((11.5, 10, 21.5, 20), (21.5, 10, 31.5, 20))
    left, right = assessed()
    assert has(left, decking_m2=8, damage_nearby=1) and has(right, decking_m2=10, damage_nearby=0)
    assert not layer("unassigned_damage")


def test_damage_that_runs_well_onto_both_sides_of_a_wall_is_shared_once():
    flight(decking=[(14, 11, 24, 13)])
    houses(HOUSE, (20, 10, 30, 20))
    assert [row["decking_m2"] for row in assessed()] == [12, 8]


def test_shadows_are_flagged_and_stray_damage_is_listed_apart():
    flight(hole=[(19.5, 10, 22, 20), (50, 2, 52, 4)])
    houses(HOUSE, (23, 10, 33, 20), (40, 10, 50, 20))
    rows = assessed()
    assert [(r["state"], r["hole_m2"]) for r in rows] == [("none detected", 0)] * 3
    assert [row["damage_nearby"] for row in rows] == [1, 1, 0]
    strays = layer("unassigned_damage")
    assert [(row["area_m2"], row["near_building"]) for row in strays] == [(4, 0), (25, 1)]


def test_a_large_polygon_still_counts_on_a_roof_that_it_covers():
    flight(hole=[(0, 0, 30, 30)])
    houses(HOUSE)
    assert has(assessed()[0], hole_m2=100, state="destroyed")
    assert layer("unassigned_damage")[0]["area_m2"] == 800


def test_overlapping_and_repeated_footprints_count_once():
    flight(decking=[(18, 11, 20, 16)])
    houses(HOUSE, (18, 10, 26, 20), HOUSE, shapely.Polygon())
    rows = assessed()
    assert [(r["roof_m2"], r["state"]) for r in rows] == [
        (100, "minor"), (60, "none detected"), (0, "duplicate"), (0, "not observed"),
    ]  # fmt: skip
    assert cli_json(ASSESS)["totals"]["buildings"] == 3


def test_where_lists_homes_and_a_sheds_damage_stays_the_sheds():
    flight(hole=[(19, 11, 24, 13)], decking=[(41, 11, 44, 14)])
    houses(HOUSE, (20, 10, 25, 20), (40, 10, 50, 20), use=["home", "shed", "home"])
    rows = assessed("--where \"use = 'home'\"")
    assert [(r["fid"], r["hole_m2"], r["priority"]) for r in rows] == [(1, 0, None), (3, 0, 1)]
    assert not layer("unassigned_damage")


def test_priority_follows_state_then_holes_then_damage():
    lefts = range(0, 60, 12)
    flight(
        decking=[(0, 0, 10, 4), (12, 0, 22, 6), (36, 0, 46, 1), (48, 0, 58, 3)],
        hole=[(24, 0, 26, 1)],
    )
    houses(*((left, 0, left + 10, 10) for left in lefts))
    assert [row["priority"] for row in assessed()] == [3, 1, 2, 5, 4]


def test_a_grading_model_gives_the_state():
    flight(standing=[(10, 10, 14, 20), (22, 10, 32, 20)], destroyed=[(14, 10, 20, 20)])
    houses(HOUSE, (22, 10, 32, 20), (40, 10, 50, 20))
    rows = assessed()
    assert [row["state"] for row in rows] == ["destroyed", "standing", "no building found"]
    assert [row["priority"] for row in rows] == [1, None, None] and "sheeting_m2" not in rows[0]
    options = "--class-map standing=ok --class-map destroyed=gone --grade ok --grade gone"
    assert [row["state"] for row in assessed(options)][:2] == ["gone", "ok"]


def test_grades_of_any_name_or_of_damage_alone():
    flight(intact=[HOUSE], damaged=[(22, 10, 32, 20)], destroyed=[(40, 10, 50, 20)])
    houses((11.5, 10, 21.5, 20), (1.5, 10, 11.5, 20), (22, 10, 32, 20), (40, 10, 50, 20))
    result = cli_json(f"{ASSESS} --grade intact --grade damaged --grade destroyed --grid 100")
    assert list(result["states"].values()) == [1, 1, 1, 1, 0] and result["totals"]["damaged"] == 2
    assert layer("buildings")[1]["state"] == "no building found"
    rows = assessed("--class destroyed --grid 100")
    assert [row["state"] for row in rows] == [*["none detected"] * 3, "destroyed"]
    assert layer("zones")[0]["damaged_pct"] == 25


def test_an_undated_image_never_lets_an_older_flight_count():
    flight("a", date="2020-01-01", step=0.05)
    flight("b", extent=(30, 0, 60, 30))
    flight("c", date="2021-01-01", step=0.2, hole=[(11, 11, 15, 15)])
    houses(HOUSE)
    assert has(assessed()[0], image="c", hole_m2=16)


def test_ignored_ground_is_unseen_and_its_damage_uncounted():
    flight(hole=[(10, 10, 20, 12)], decking=[(10, 18, 20, 19)], ignore=[(9, 9, 21, 14)])
    houses(HOUSE)
    assert has(
        assessed("--class hole --class decking")[0], observed_pct=60, hole_m2=0, decking_m2=10
    )


def test_a_listed_home_is_no_duplicate_of_its_yard():
    flight(hole=[(11, 11, 15, 15)])
    houses((5, 5, 25, 25), HOUSE, use=["yard", "home"])
    assert has(assessed("--where \"use = 'home'\"")[0], roof_m2=100, state="severe")


def test_footprints_from_a_building_model_in_the_same_file():
    flight(hole=[(11, 11, 13, 13)])
    assert "no footprint" in refusal("assess damage.gpkg --buildings damage.gpkg -o x.gpkg")
    gap, courtyard = (11, 11, 13, 13, 0), (32, 12, 34, 14, 0)
    flight(building=[HOUSE, gap, (30, 10, 40, 20), courtyard], hole=[(11, 11, 13, 13)])
    assert [row["roof_m2"] for row in assessed(footprints="damage.gpkg")] == [100, 96]
    rows = assessed(footprints="damage.gpkg")
    assert [(r["hole_m2"], r["source_image"]) for r in rows] == [(4, "a"), (0, "a")]
    assert "building_m2" not in rows[0]


def test_polygons_made_elsewhere_need_their_image():
    mask = np.ones((600, 600), bool)
    mask[:, 300:] = False
    made.write_image("a.tif", made.plain(600, 600), mask=mask)
    drawn = [box(11, 11, 13, 13), box(12, 12, 14, 14)]
    made.write_polygons("theirs.shp", drawn, "Hole ", to_crs=4326, field="ClassName")
    houses(HOUSE)
    assert "--image" in refusal("assess theirs.shp --buildings houses.gpkg -o out.gpkg")
    assert has(assessed("--image a.tif", damage="theirs.shp")[0], observed_pct=50, hole_m2=7)


def test_true_areas_in_a_second_utm_zone():
    flight(hole=[(11, 11, 14, 14)])
    cli("vectorize scores -o far.gpkg --dst-crs EPSG:32619")
    houses(HOUSE)
    (row,) = assessed(damage="far.gpkg")
    assert [row["roof_m2"], row["hole_m2"]] == pytest.approx([100, 9], rel=0.001)


def test_footprints_that_miss_the_imagery_are_refused():
    flight()
    houses((90_000, 0, 90_010, 10))
    assert "misses a" in refusal(ASSESS)


def test_an_edited_damage_file_has_its_areas_recomputed():
    flight(hole=[(11, 11, 13, 13), (15, 15, 17, 17)])
    houses(HOUSE)

    def change(frame):
        frame.loc[0, "geometry"] = box(11, 11, 12, 12)
        frame.loc[1] = [None, None, "Decking", None, None, box(15, 11, 19, 13)]
        return frame

    edit(change)
    assert has(assessed()[0], hole_m2=1, decking_m2=8)
    assert cli_json("info damage.gpkg")["area_m2"] == {"decking": 8, "hole": 1}


def test_a_review_is_applied_and_one_for_other_polygons_is_refused():
    flight(hole=[(11, 11, 13, 13), (15, 15, 18, 18), (11, 18, 12, 19)])
    houses(HOUSE)
    decide(accepted=[0], rejected=[1])
    assert has(assessed("--review decisions.json")[0], hole_m2=5)
    flight(hole=[(11, 11, 13, 13), (15, 15, 18, 17)])
    assert "other polygons" in refusal(f"{ASSESS} --review decisions.json")
    decide(maybe=[0])
    assert "'maybe'" in refusal(f"{ASSESS} --review decisions.json")
    assert "not a file of decisions" in refusal(f"{ASSESS} --review houses.gpkg")


@pytest.mark.parametrize("seed", range(4))
def test_every_square_metre_of_damage_is_counted_once(seed):
    rng = np.random.default_rng(seed)

    def boxes(count, size):
        corners = rng.integers(0, (60 - size, 30 - size), (count, 2))
        return np.hstack([corners, corners + rng.integers(1, size + 1, (count, 2))]).tolist()

    decking, hole, outlines = boxes(15, 4), boxes(15, 3), boxes(14, 12)
    flight("a", decking=decking, hole=hole)
    flight("b", step=0.2, decking=decking, hole=hole)
    houses(*outlines)
    rows, strays = assessed(), layer("unassigned_damage")
    covered = np.zeros((2, 30, 60), bool)
    for plane, each in zip(covered, (hole, decking), strict=True):
        for left, top, right, bottom in each:
            plane[top:bottom, left:right] = True
    for name, area in (("hole", covered[0].sum()), ("decking", (covered[1] & ~covered[0]).sum())):
        found = [r[f"{name}_m2"] or 0 for r in rows] + [
            s["area_m2"] for s in strays if s["class"] == name
        ]
        assert sum(found) == pytest.approx(area, abs=0.01)
    kept = [box(*each) for each, row in zip(outlines, rows, strict=True) if row["roof_m2"]]
    assert sum(row["roof_m2"] for row in rows) == pytest.approx(shapely.union_all(kept).area)
