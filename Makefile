PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PEERS ?= .venv-peers
WHAT ?= bench
SECONDS ?= 1800

.PHONY: run test lint docs fuzz bench names reference clean

run: $(VENV)/.prep  ## Install, process the sample, and show some records
	$(BIN)/prep run sample_data/corpus.txt
	$(BIN)/prep stream --cached sample_data/corpus.txt | head -5
	$(BIN)/prep stream --cached sample_data/corpus.txt --to jsonl | head -1

test: $(VENV)/.dev
	$(BIN)/pytest -n auto --maxprocesses 4 $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32

docs: $(VENV)/.dev  ## Write the reference and the README's picture from prep's own output
	$(BIN)/python tools/docs.py

fuzz: $(VENV)/.dev  ## Fuzz the kernel against numpy. Needs clang
	$(BIN)/python -m pip install --quiet atheris
	VENV=$(VENV) .ci/check-kernel $(SECONDS)

bench: $(PEERS)/.peers  ## make bench TEXT=corpus.txt [WHAT=bench|cluster|features|feed|filters|gazetteer|quality|shards|tagger]
	$(if $(TEXT),,$(error Name a large text: make bench TEXT=corpus.txt))
	$(PEERS)/bin/python benchmarks/$(WHAT).py "$(TEXT)" $(ARGS)

names: $(VENV)/.dev  ## make names DATA=FOLDER trains the model of `names` again
	$(if $(DATA),,$(error Name a folder of .jsonl.gz gold: make names DATA=FOLDER))
	$(BIN)/python tools/names/train.py "$(DATA)"

reference: $(VENV)/.reference  ## Add torch, transformers, spaCy and NVRTC, so that no test skips for them

clean:
	rm -rf $(VENV) $(PEERS) sample_data/*_preprocessed.* sample_data/pipeline/out

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("prep needs Python 3.11 or later: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)

# Installing compiles the kernel. It writes no bytecode, and where Python may not, nothing else would.
$(VENV)/.prep: pyproject.toml $(wildcard preprocessors/kernel/*.[ch]) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	$(BIN)/python -m compileall -q prep_cli preprocessors
	touch $@

$(VENV)/.dev $(VENV)/.reference: $(VENV)/.%: $(VENV)/.prep
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@

$(PEERS)/.peers: pyproject.toml
	$(MAKE) VENV=$(PEERS) $(PEERS)/.prep
	$(PEERS)/bin/python -m pip install --quiet --editable '.[peers]'
	touch $@
