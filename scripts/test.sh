#!/usr/bin/env bash
# Lint, types and tests. Arguments go to pytest: scripts/test.sh --quick
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/setup.sh"
cd "$ROOT"
ruff check .
ruff format --check .
# mypy uses one core, so it runs beside the tests. Its report comes after theirs.
report=$(mktemp)
trap 'wait; cat "$report"; rm "$report"' EXIT
mypy >"$report" &
pytest --numprocesses auto --maxprocesses 8 --dist worksteal "$@"
wait $!
