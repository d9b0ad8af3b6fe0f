PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test test-slow lint benchmark

demo: $(READY)
	$(BIN)/ppal demo

test: $(READY)
	$(BIN)/pytest -q

test-slow: $(READY)
	$(BIN)/pytest -q -m slow

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(READY)
	$(BIN)/python benchmarks/selection.py

# MMEngine asks for the OpenCV that needs a display's libraries. Where they are missing, the headless one takes over.
$(READY): pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/python -c 'import cv2' 2>/dev/null || $(BIN)/pip install --quiet --force-reinstall --no-deps opencv-python-headless
	touch $@
