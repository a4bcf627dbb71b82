name: GPU

on: workflow_dispatch

permissions:
  contents: read

jobs:
  gpu:
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: cargo xtask test-gpu --require-gpu
      - run: cargo xtask compare-gpu target/gpu-report.json
        if: always()
      - run: cargo xtask bench --gpu
