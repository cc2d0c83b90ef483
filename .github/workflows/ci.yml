name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      # The corpus samples may not be redistributed, so the tests that read them are skipped.
      FAIRSEQ_OT_WITHOUT_CORPORA: "1"
      # The simulated device needs a CPU build of torch.
      UV_TORCH_BACKEND: cpu
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .ci/run
