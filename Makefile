# `make demo` runs every step on the synthetic sample. For your own data, set the variables:
#   make demo TRAIN_IMAGES=labelled TRAIN_LABELS=labels.gpkg IMAGES=flights OUT=storm
#   make map IMAGES=flights OUT=mapped    # with the built-in model
ifndef TRAIN_IMAGES
ifdef IMAGES
# A model of the synthetic sample knows nothing of real roofs.
MODEL          ?= roofs
endif
TRAIN_IMAGES   := sample_data/train/images
TRAIN_LABELS   ?= sample_data/train/labels.gpkg
TRAIN_BOUNDARY ?= sample_data/train/boundaries.gpkg
endif
ifndef IMAGES
IMAGES         := sample_data/test/images
REFERENCE      ?= sample_data/test/labels.gpkg
BOUNDARY       ?= sample_data/test/boundaries.gpkg
BUILDINGS      ?= sample_data/test/buildings.gpkg
SHOWN           = $(OUT)/built-in/manifest.json
endif
BUILT_IN       := $(filter roofs,$(MODEL))
OUT            ?= $(if $(BUILT_IN),build/map,build/demo)
MODEL          ?= $(OUT)/model.safetensors
RESOLUTION     ?= 0.05
TRAIN_OPTIONS  ?= --preset fast --epochs 4
MIN_F1         ?= 0.85
PAPER_OUT      ?= build/paper
ROOFS_OUT      ?= build/roofs

PYTHON ?= python3
VENV   ?= .venv
BIN       := $(VENV)/bin
# Given a geodamage of your own, nothing is installed.
INSTALLED := $(if $(GEODAMAGE),,$(VENV)/.installed)
GEODAMAGE ?= $(BIN)/geodamage

# A folder stands for its files too, so that a changed image is noticed.
files = $(1) $(if $(wildcard $(1)/*),$(1)/*)
ASSESSED = $(if $(BUILDINGS)$(BUILT_IN),$(OUT)/buildings.gpkg)
FOOTPRINTS = $(addprefix --buildings ,$(BUILDINGS))
within = $(if $(1),--boundary $(1))

.PHONY: demo map check paper paper-published paper-retrained roofs install test lint docs bench

demo: $(if $(REFERENCE),$(OUT)/accuracy.csv) $(OUT)/report/manifest.json $(SHOWN)
	$(if $(SHOWN),@echo "The built-in model's report: $(OUT)/built-in/report/index.html")
	@echo "Open the report: $(OUT)/report/index.html"

map: $(OUT)/damage.gpkg

check: $(OUT)/damage.gpkg
	$(GEODAMAGE) evaluate $< --reference $(REFERENCE) --min-f1 $(MIN_F1)

$(OUT)/prepared/manifest.json: $(call files,$(TRAIN_IMAGES)) | $(INSTALLED)
	$(GEODAMAGE) prepare $(TRAIN_IMAGES) --resolution $(RESOLUTION) -o $(@D)

$(OUT)/dataset/manifest.json: $(OUT)/prepared/manifest.json $(call files,$(TRAIN_LABELS)) $(call files,$(TRAIN_BOUNDARY))
	$(GEODAMAGE) tile $(<D) --labels $(TRAIN_LABELS) $(call within,$(TRAIN_BOUNDARY)) -o $(@D)

$(OUT)/model.safetensors: $(OUT)/dataset/manifest.json
	$(GEODAMAGE) train $(<D) $(TRAIN_OPTIONS) --resume -o $@
	@touch $@

$(OUT)/predictions/manifest.json: $(filter-out roofs,$(MODEL)) $(call files,$(IMAGES)) $(call files,$(BOUNDARY)) | $(INSTALLED)
	$(GEODAMAGE) predict $(IMAGES) $(addprefix --model ,$(MODEL)) $(call within,$(BOUNDARY)) -o $(@D)

$(OUT)/damage.gpkg: $(OUT)/predictions/manifest.json $(call files,$(BUILDINGS))
	$(GEODAMAGE) vectorize $(<D) $(FOOTPRINTS) -o $@
	@touch $@

$(OUT)/accuracy.csv: $(OUT)/damage.gpkg $(call files,$(REFERENCE))
	$(GEODAMAGE) evaluate $< --reference $(REFERENCE) --overwrite -o $@

$(OUT)/buildings.gpkg: $(OUT)/damage.gpkg $(call files,$(BUILDINGS)) $(REVIEW)
	$(GEODAMAGE) assess $< $(FOOTPRINTS) $(addprefix --review ,$(REVIEW)) --table $(@D)/buildings.xlsx -o $@
	@touch $@

$(OUT)/report/manifest.json: $(OUT)/damage.gpkg $(ASSESSED) $(call files,$(REFERENCE)) $(REVIEW)
	$(GEODAMAGE) report $< $(addprefix --buildings ,$(ASSESSED)) $(addprefix --reference ,$(REFERENCE)) $(addprefix --review ,$(REVIEW)) -o $(@D)
	@touch $@

$(OUT)/built-in/manifest.json: $(call files,$(IMAGES)) | $(INSTALLED)
	$(GEODAMAGE) run $(IMAGES) -o $(@D)

roofs: $(INSTALLED)
	$(if $(DATA),,$(error Name the folder with storm/, drone/ and intact/: make roofs DATA=FOLDER))
	$(BIN)/python -m recipe "$(DATA)" "$(ROOFS_OUT)"

paper: paper-published paper-retrained

paper-published paper-retrained: $(INSTALLED)
	$(if $(DATA),,$(error Name the folder of the authors' download: make paper DATA=FOLDER))
	$(BIN)/python -m paper $(@:paper-%=%) "$(DATA)" "$(PAPER_OUT)" --tile-options="$(PAPER_TILE)" \
		--train-options="$(PAPER_TRAIN)" --predict-options="$(PAPER_PREDICT)"

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[dev]'
	@touch $@

test: $(INSTALLED)
	$(BIN)/python -m pytest -n auto --maxprocesses 4

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(INSTALLED)
	$(BIN)/python docs/generate_commands.py > docs/commands.md

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(BENCH_OPTIONS)
