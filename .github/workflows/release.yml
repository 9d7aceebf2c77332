# Builds and tries a release for each version tag, and keeps its files with the run. It publishes nothing.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  build:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install the compilers
        run: |
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends gcc-aarch64-linux-gnu libc6-dev-arm64-cross
          rustup toolchain install 1.95 --profile minimal --target aarch64-unknown-linux-gnu
          rustup default 1.95
      - run: packaging/release
      - name: Check that the tag is the version
        run: test -f "target/dist/toolcell-${GITHUB_REF_NAME#v}-x86_64-linux.tar.gz"
      - run: packaging/try-release
      - uses: actions/upload-artifact@v4
        with:
          name: toolcell-${{ github.ref_name }}
          path: target/dist
          if-no-files-found: error
