PYTHON ?= python3
BIN := .venv/bin
# The models in the tests are too small to use a second thread, so two processes share the files.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile
READY := .venv/.ready

.PHONY: demo test test-slow lint benchmark

demo: $(READY)
	$(BIN)/ppal demo

test: $(READY)
	$(PYTEST)

test-slow: $(READY)
	$(PYTEST) -m slow

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(READY)
	$(BIN)/python benchmarks/selection.py
	$(BIN)/python benchmarks/batch_selection.py

# MMEngine asks for the OpenCV that needs a display's libraries. Where they are missing, the headless one takes over.
$(READY): pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/python -c 'import cv2' 2>/dev/null || $(BIN)/pip install --quiet --force-reinstall --no-deps opencv-python-headless
	touch $@
