PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
DEMO := configs/sact_tiny_demo_5w5s.py
DEMO_DIR := work_dirs/demo
export PATH := $(BIN):$(PATH)

.PHONY: install demo test format test-installs benchmark

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml setup.py
	$(PYTHON) -m venv $(VENV)
	"$(BIN)/python" -m pip install --editable ".[dev]"
	"$(BIN)/python" -c "from sact_mm import cli; cli.run(lambda: exec('import sact_mm.opencv'))"
	touch $@

demo: install
	rm -rf $(DEMO_DIR)
	"$(BIN)/sact" prepare_data demo --out "$${SACT_DATA:-data}/demo"
	"$(BIN)/sact" test $(DEMO) --work-dir $(DEMO_DIR)/untrained
	"$(BIN)/mim" train sact_mm $(DEMO) --work-dir $(DEMO_DIR)
	"$(BIN)/sact" test $(DEMO) $(DEMO_DIR)/best.pth --work-dir $(DEMO_DIR)
	"$(BIN)/sact" compare $(DEMO_DIR)/untrained $(DEMO_DIR)

test: install
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"
	"$(BIN)/pytest" -n 2 -q

format: install
	"$(BIN)/ruff" format .
	"$(BIN)/ruff" check --fix .

# Slow: builds each kind of package, installs it in a new environment and uses it there.
test-installs: install
	"$(BIN)/pytest" -v tests/slow/installs.py

benchmark: install
	"$(BIN)/sact" benchmark
