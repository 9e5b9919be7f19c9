PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
RUN := $(BIN)/annotated-transformer
DEMO := runs/demo
SENTENCE := The black cat does not see the small mice.
DATA ?= multi30k
TEXT_DATA ?= tatoeba
BENCH := $(BIN)/python -m benchmarks
PROJECT_FILES := $(BIN)/python tests/project/project_files.py
BENCH_MODEL := build/bench

.PHONY: help demo lab test test-oldest lint docs quarto bench gpu-check assignments standalone

help:
	@echo "make demo   train on the built-in corpus, translate, and plot attention"
	@echo "make lab    open the course in JupyterLab"
	@echo "make test   lint, import layers, types, the export check, every notebook and tests/"
	@echo "make docs   build the course and the manual as a website, in _docs/ (needs Quarto)"
	@echo "make gpu-check    run the GPU tests, every chapter and the GPU benchmarks, and write one report"
	@echo "make standalone   rewrite minimal_transformer.py from the chapters' cells"
	@echo "make assignments  write the exercises as an nbgrader course, in assignments/"
	@echo "make bench  measure against other toolkits and rewrite docs/performance.md (two to three hours)"

.venv/installed: settings.ini setup.py constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[lab,test]'
	@# nbgrader is needed only as a command, so keep its menus and services out of a reader's JupyterLab.
	$(BIN)/jupyter labextension disable --level=sys_prefix @jupyter/nbgrader
	rm -f .venv/etc/jupyter/jupyter_server_config.d/nbgrader.json
	touch $@

demo: .venv/installed
	$(RUN) train --preset toy --out $(DEMO) --resume
	$(RUN) evaluate --model $(DEMO) --data toy
	$(RUN) translate --model $(DEMO) "$(SENTENCE)" "I am cold." "The apples that she buys are not green."
	rm -f $(DEMO)/encoder.png $(DEMO)/decoder.png $(DEMO)/cross.png
	for kind in encoder decoder cross; do \
		$(RUN) attention --model $(DEMO) "$(SENTENCE)" --kind $$kind --out $(DEMO)/$$kind.png > /dev/null || exit; \
	done
	@echo "The learning curve and the attention of every layer are in $(DEMO)/*.png"
	@echo "And the bundled model, which learned from real sentences:"
	@for sentence in "Where is the station?" "I don't like coffee." "Zorblax paid 4817 francs."; do \
		printf '  %s  ->  ' "$$sentence"; $(RUN) translate "$$sentence" || exit; \
	done

lab: .venv/installed
	PATH="$(CURDIR)/$(BIN):$$PATH" jupyter lab --config docker/jupyter_config.py --allow-root

quarto:
	@command -v quarto > /dev/null || { \
		echo "make docs needs Quarto. Install it from https://quarto.org/docs/get-started/, or from conda-forge:"; \
		echo "  micromamba create -n quarto -c conda-forge quarto && micromamba run -n quarto make docs"; \
		exit 1; \
	} >&2

docs: quarto .venv/installed
	$(BIN)/python website/build.py
	@echo "No link is broken. To read the site: $(PYTHON) -m http.server --bind 127.0.0.1 --directory _docs"

gpu-check: .venv/installed
	$(BIN)/python -m benchmarks.gpu_check --data "$(DATA)"

standalone: .venv/installed
	$(BIN)/python -m teaching.standalone

assignments: .venv/installed
	$(BIN)/python -m teaching.assignments

.venv/peers: .venv/installed
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[bench]'
	touch $@

.venv-joey/installed: benchmarks/joey-requirements.txt constraints.txt
	$(PYTHON) -m venv .venv-joey
	.venv-joey/bin/python -m pip install --quiet --constraint constraints.txt --requirement $<
	touch $@

bench: .venv/peers .venv-joey/installed
	rm -rf $(BENCH_MODEL)
	$(BENCH) steps --data "$(DATA)"
	$(BENCH) quality --data "$(DATA)" --minutes 3 --keep $(BENCH_MODEL)
	$(BENCH) translate --data "$(DATA)" --model $(BENCH_MODEL)
	$(BENCH) features --data "$(DATA)" --model $(BENCH_MODEL)
	$(BENCH) language_model --data "$(TEXT_DATA)"
	$(BENCH) pretrained
	$(BENCH) race --data "$(DATA)"
	$(BENCH) quality --data "$(DATA)" --minutes 10
	$(BENCH) quality --data "$(DATA)" --minutes 60

# A reader's own files and unstaged edits to notebooks are not linted, and only the project's notebooks are run.
lint: .venv/installed
	$(BIN)/ruff check --force-exclude $$($(PROJECT_FILES) lint-paths)
	$(BIN)/ruff format --check --force-exclude $$($(PROJECT_FILES) lint-paths)
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(BIN)/mypy website

# Two test processes share the cores, so their idle OpenMP threads must sleep rather than spin.
test: export OMP_WAIT_POLICY = PASSIVE
test: lint
	$(BIN)/nbdev_test --n-workers 2 --path-re "$$($(PROJECT_FILES) notebook-pattern)"
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# The lower bounds in settings.ini, on the oldest Python of a hosted notebook. Needs uv, which cannot ignore
# Requires-Python, so uv installs the requirements and pip installs the package.
OLDEST_PYTHON ?= 3.12
OLDEST_BIN := .venv-oldest/bin
LIST_REQUIREMENTS := import configparser; parser = configparser.ConfigParser(); parser.read("settings.ini"); \
	print(*"{requirements} {test_requirements}".format_map(parser["DEFAULT"]).split(), sep="\n")

.venv-oldest/installed: settings.ini setup.py
	uv venv --clear --seed --python $(OLDEST_PYTHON) .venv-oldest
	$(OLDEST_BIN)/python -c '$(LIST_REQUIREMENTS)' > .venv-oldest/requirements.in
	uv pip install --python .venv-oldest --resolution lowest-direct --requirement .venv-oldest/requirements.in
	$(OLDEST_BIN)/python -m pip install --quiet --no-deps --ignore-requires-python --editable .
	touch $@

test-oldest: .venv-oldest/installed
	$(OLDEST_BIN)/pytest
