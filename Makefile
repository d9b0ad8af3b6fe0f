PYTHON ?= python3
BIN := .venv/bin
# The models in the tests are too small to use a second thread, so two processes share the files.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile
READY := .venv/.ready
# Annotation tools pin other versions of NumPy and OpenCV, and need a Python from 3.11 to 3.13 for them, so each has
# an environment of its own.
TOOLS_PYTHON ?= $(firstword $(foreach version,3.13 3.12 3.11,$(shell command -v python$(version))) python3.12)
LABEL_STUDIO_ENV ?= .venv/tools/label-studio
DATUMARO_ENV ?= .venv/tools/datumaro

.PHONY: demo test test-slow test-label-studio test-datumaro lint benchmark

demo: $(READY)
	$(BIN)/ppal demo

test: $(READY)
	$(PYTEST)

test-slow: $(READY)
	$(PYTEST) -m slow

test-label-studio: $(READY) $(LABEL_STUDIO_ENV)/bin/label-studio
	$(BIN)/pip install --quiet --editable '.[label-studio]' playwright
	LABEL_STUDIO_ENV=$(LABEL_STUDIO_ENV) OMP_NUM_THREADS=1 $(BIN)/pytest -q tests/labeling/check_label_studio.py

test-datumaro: $(READY) $(DATUMARO_ENV)/bin/datum
	DATUMARO_ENV=$(DATUMARO_ENV) OMP_NUM_THREADS=1 $(BIN)/pytest -q tests/labeling/check_datumaro.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(READY)
	for script in selection batch_selection million strategies pool_pass training_step evaluation pass_memory \
		reading reports project; do $(BIN)/python benchmarks/$$script.py || exit; done

# MMEngine asks for the OpenCV that needs a display's libraries. Where they are missing, the headless one takes over.
$(READY): pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/python -c 'import cv2' 2>/dev/null || $(BIN)/pip install --quiet --force-reinstall --no-deps opencv-python-headless
	touch $@

$(LABEL_STUDIO_ENV)/bin/label-studio: | $(READY)
	$(TOOLS_PYTHON) -m venv $(LABEL_STUDIO_ENV)
	$(LABEL_STUDIO_ENV)/bin/pip install --quiet 'label-studio==1.23.*'

$(DATUMARO_ENV)/bin/datum: | $(READY)
	$(TOOLS_PYTHON) -m venv $(DATUMARO_ENV)
	$(DATUMARO_ENV)/bin/pip install --quiet 'datumaro==1.13.*'
