#!/usr/bin/env bash
# Compiles reports, and papers that take in their tables and figures, with pdfLaTeX.
# PYTHON is an environment's with the dev extra; by default that of scripts/setup.sh.
set -euo pipefail
cd "$(dirname "$0")/.."
for program in pdflatex pdftotext; do
  if ! command -v "$program" >/dev/null; then
    echo "$program is missing; run: apt-get install texlive-latex-recommended poppler-utils" >&2
    exit 1
  fi
done
exec "${PYTHON:-.venv/bin/python}" -m pytest tests/reporting/check_latex.py "$@"
