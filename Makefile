# Python 3.11 and 3.10 come first because Huawei's compiler has wheels for them.
PYTHON ?= $(shell for p in python3.11 python3.10 python3; do $$p -c 'import ensurepip' 2>/dev/null && echo $$p && break; done)
TORCH ?= 2.13.0
# With dev,ray,postgres, the tests of Ray and PostgreSQL run too.
EXTRAS ?= dev
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal
LANGUAGES := tilelang or pypto or pypto_pl
READY := .venv/ready-torch-$(TORCH)-$(EXTRAS)

.PHONY: setup demo test test-slow test-languages lint clean

setup: $(READY)

$(READY): pyproject.toml
	@test -x $(BIN)/python || test -n "$(PYTHON)" || { echo "kernelopt needs Python 3.10 or later, with its venv module"; exit 1; }
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --disable-pip-version-check torch==$(TORCH) --editable '.[$(EXTRAS)]'
	rm -f .venv/ready-* && touch $@

demo: $(READY)
	$(BIN)/kernelopt run experiments/operators/add_rmsnorm.py --target 910b

test: $(READY)
	$(PYTEST) -m 'not (slow or $(LANGUAGES))'

test-slow: $(READY)
	$(PYTEST) -m 'slow and not ($(LANGUAGES))'

test-languages: $(READY)
	$(PYTEST) -m smoke

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf .venv dist .*_cache
