# Builds the binaries and the image, and keeps them as artifacts of the run. It publishes nothing.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  binary:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-musl }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl }
          - { runner: macos-14, target: aarch64-apple-darwin }
          - { runner: windows-2022, target: x86_64-pc-windows-msvc, suffix: .exe }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - if: runner.os == 'Linux'
        run: |
          sudo apt-get update && sudo apt-get install --yes musl-tools
          echo "CC=musl-gcc" >> "$GITHUB_ENV"
      - run: rustup target add ${{ matrix.target }}
      - run: cargo build --release --locked --package hubsim --target ${{ matrix.target }}
      - uses: actions/upload-artifact@v4
        with:
          name: hubsim-${{ matrix.target }}
          path: target/${{ matrix.target }}/release/hubsim${{ matrix.suffix }}
          if-no-files-found: error

  image:
    needs: binary
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: { name: hubsim-x86_64-unknown-linux-musl, path: dist/amd64 }
      - uses: actions/download-artifact@v4
        with: { name: hubsim-aarch64-unknown-linux-musl, path: dist/arm64 }
      - uses: docker/setup-buildx-action@v3
      - run: >-
          docker buildx build --file docker/Dockerfile --target prebuilt --tag hubsim
          --platform linux/amd64,linux/arm64 --output type=oci,dest=hubsim-image.tar .
      - uses: actions/upload-artifact@v4
        with: { name: hubsim-image, path: hubsim-image.tar }
