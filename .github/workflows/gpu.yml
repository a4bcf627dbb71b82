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
      - run: cargo run --release --features cuda --example classify -- --platform cuda
      - run: cargo xtask bench --gpu
