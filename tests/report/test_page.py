"""The report in a real browser, opened from disk with the network off."""

import json
import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from affine import Affine
from playwright.sync_api import expect, sync_playwright

from tests import made
from tests.made import cli, cli_json, painted, refusal, write_image
from tests.village import box, edit, houses, layer

HOSTILE = "</script><img src=x onerror=\"document.title='hacked'\">"
BUILDINGS = [(x, y, x + 6, y + 6) for y in range(2, 40, 8) for x in range(2, 60, 8)]
RUN = "run in --buildings houses.gpkg --grid 30 -o out"


@pytest.fixture(scope="module")
def browser():
    path = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


@pytest.fixture
def opened(browser):
    """Opens a page, and fails the test on any error or any request that leaves the disk."""
    context, faults = browser.new_context(offline=True), []
    context.set_default_timeout(30_000)
    context.on("console", lambda message: faults.append(message.text))
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("requestfailed", lambda r: "ABORTED" in r.failure or faults.append(r.url))
    context.on(
        "request", lambda r: r.url.startswith(("file:", "data:", "blob:")) or faults.append(r.url)
    )

    def open_page(folder="out/report", width=1280):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 900})
        page.goto(Path(folder, "index.html").absolute().as_uri())
        page.wait_for_selector("body[data-ready]")
        return page

    yield open_page
    context.close()
    assert not faults


@pytest.fixture
def run(model):
    """Of 40 houses, the first has a hole, the second decking, and the third a faint hole."""
    pixels = painted(900, 1300, blue=[(60, 60, 120, 120)], red=[(220, 60, 260, 100)])
    pixels[2, 60:80, 380:400] = 150
    write_image("in/a.tif", pixels)
    names = [HOSTILE, *(f"house {number}" for number in range(2, 41))]
    houses(*BUILDINGS, **{f"<b>{HOSTILE[:9]}": names, "__proto__": names, "people": [4] * 40})
    return lambda options="": cli_json(f"{RUN} --model {model} {options}")


def wait_for_the_map(page):
    moving = ".leaflet-zoom-anim, .leaflet-pan-anim, .leaflet-tile:not(.leaflet-tile-loaded)"
    page.wait_for_function(f"!document.querySelector('{moving}')")


def colour_at(page, x, y):
    """On screen, at a pixel of the imagery."""
    wait_for_the_map(page)
    at = page.evaluate(f"damageMap.map.latLngToContainerPoint([{-y}, {x}]).round()")
    shot = cv2.imdecode(
        np.frombuffer(page.locator("#map").screenshot(), np.uint8), cv2.IMREAD_COLOR_RGB
    )
    return shot[at["y"], at["x"]].astype(int), at


def test_it_loads_zooms_sorts_and_filters(run, opened):
    run(f"--title '{HOSTILE.replace(chr(39), '')}'")
    page = opened()
    totals = page.inner_text("#totals")
    assert totals.split()[:3] == ["Totals", "of", "40"] and "37 none detected" in totals
    assert page.locator(".figures dd").all_inner_texts()[:5] == ["3", "3", "15", "5", "12"]

    assert abs(colour_at(page, 1290, 890)[0] - made.GREY).max() < 4
    zoom = page.evaluate("damageMap.map.getZoom()")
    page.click(".leaflet-control-zoom-in")
    page.wait_for_function(f"damageMap.map.getZoom() == {zoom + 1}")
    wait_for_the_map(page)
    rows = page.locator("#buildings tbody tr")
    rows.first.click()
    expect(page.locator(".leaflet-popup")).to_contain_text(HOSTILE)
    tinted, at = colour_at(page, 90, 90)
    page.locator("#map").click(position=at)
    expect(page.locator(".leaflet-popup")).to_contain_text("9 m²")
    page.keyboard.press("Escape")
    page.get_by_label("hole", exact=True).uncheck()
    page.get_by_label("buildings, by state").uncheck()
    assert abs(colour_at(page, 90, 110)[0] - made.BLUE).max() < 8 and tinted[0] > 100

    assert rows.count() == 30 and page.locator("#buildings .picture").count() == 3
    assert rows.first.locator("image").first.get_attribute("href").endswith("0/0_0.jpg")
    page.click("#buildings .more")
    assert rows.count() == 40
    page.get_by_role("button", name="Decking m²").click()
    expect(rows.first).to_contain_text("house 2")
    page.select_option("#buildings .filter", "State: minor")
    assert rows.count() == 2
    page.fill("#buildings input", "HOUSE 3")
    assert rows.count() == 1 and "out of 40" in page.inner_text("#buildings .count")
    assert page.title().startswith("</script>") and not page.locator("img[src=x], th b").count()


def test_decisions_made_by_key_change_the_next_run_and_teach_a_model(run, opened):
    run()
    page = opened()
    page.click("#start-review")
    expect(page.locator("#review-facts")).to_contain_text("hole, area 1 m²")
    for key in ("r", "a", "ArrowRight", "r", "u"):
        page.keyboard.press(key)
    with page.expect_download() as download:
        page.keyboard.press("s")
    download.value.save_as("out/report/decisions.json")
    by_confidence = sorted(layer("damage", "out/damage.gpkg"), key=lambda row: row["confidence"])
    saved = json.loads(Path("out/report/decisions.json").read_text())["decisions"]
    assert saved == {by_confidence[0]["id"]: "rejected", by_confidence[1]["id"]: "accepted"}
    page.reload()
    assert page.inner_text("#review-count").startswith("2 of 3 decided. The totals do not")

    review = "--review out/report/decisions.json"
    stale = refusal(f"report out/damage.gpkg --buildings out/buildings.gpkg {review} -o other")
    assert "Run assess again" in stale
    assert run(review)["assessment"]["totals"]["damaged"] == 2
    page = opened()
    assert "reviewed 2 of 3 detections, and rejected 1" in page.inner_text("header")
    assert len(list(Path("out/report").iterdir())) == 5  # the page, its manifest, two folders

    Path("other.json").write_text(json.dumps({"decisions": {"0123": "accepted"}}))
    page.click("#start-review")
    page.set_input_files("#review-file", "other.json")
    expect(page.locator("#review-note")).to_contain_text("other polygons")
    edit(lambda frame: frame[frame["id"] != by_confidence[1]["id"]], "out/damage.gpkg")
    again = run(review)
    assert again["damage"]["status"] == "edited" and again["assessment"]["totals"]["damaged"] == 1


def test_accuracy_on_a_phone_and_on_paper(run, opened):
    made.write_polygons("truth.gpkg", [box(3, 3, 6, 6), box(40, 20, 42, 23)], "hole")
    run("--reference truth.gpkg")
    page = opened(width=360)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert "0.900\t0.600\t0.720" in page.locator("#accuracy .total").last.inner_text()
    assert page.locator("#false figcaption").all_inner_texts() == [
        "decking, 4 m², a",
        "hole, 1 m², a",
    ]
    assert page.locator("#missed figcaption").all_inner_texts() == ["hole, 6 m², a"]
    page.emulate_media(media="print")
    assert not page.is_visible("#start-review") and page.is_visible("#buildings thead")
    assert page.pdf().count(b"/Subtype /Image") >= 2


def test_no_damage_no_footprints_and_no_imagery(model, opened):
    write_image("a.tif", made.plain(40, 40))
    cli(f"run a.tif --model {model} -o out")
    Path("a.tif").unlink()
    assert "no imagery for a" in cli("report out/damage.gpkg -o bare").stderr
    for folder in ("out/report", "bare"):
        page = opened(folder)
        assert "0.0 m²" in page.inner_text("#totals") and not page.locator("#start-review").count()
    assert "was not found" in page.inner_text("#mapping")


def test_the_swipe_shows_before_on_its_left_and_after_on_its_right(model, opened):
    write_image("in/a.tif", made.plain(600, 900))
    write_image("old.tif", made.plain(300, 450, made.BLUE), made.ORIGIN @ Affine.scale(2))
    cli(f"run in --before old.tif --model {model} -o out")
    page = opened()

    def sides():
        found = (colour_at(page, x, 300)[0] for x in (200, 700))
        return ["before" if abs(colour - made.BLUE).max() < 8 else "after" for colour in found]

    assert sides() == ["before", "after"]
    page.fill("#swipe", "0")
    assert sides() == ["after", "after"]
    frame = page.locator("#map").bounding_box()
    page.mouse.move(frame["x"] + 4, middle := frame["y"] + frame["height"] / 2)
    page.mouse.down()
    page.mouse.move(frame["x"] + frame["width"] - 20, middle)
    page.mouse.up()
    assert sides() == ["before", "before"]


def test_a_printed_list_fits_its_page(run, opened):
    run()
    page = opened()
    page.emulate_media(media="print")
    section, table = (page.locator(f"#buildings{x}").bounding_box() for x in ("", " table"))
    assert table["width"] <= section["width"] + 1 < 267 / 25.4 * 96  # landscape, less margins


def test_distant_sites_have_markers_that_lead_to_them(model, opened):
    for name, east in (("a", 0), ("b", 90_000)):
        write_image(
            f"in/{name}.tif", made.plain(600, 600), Affine.translation(east, 0) @ made.ORIGIN
        )
    cli(f"run in --model {model} -o out")
    page = opened()
    assert page.locator(".leaflet-tooltip").all_inner_texts() == ["a", "b"]
    page.locator(".site").first.click()
    expect(page.locator(".site")).to_have_count(0)
    assert abs(colour_at(page, 300, 300)[0] - made.GREY).max() < 4
